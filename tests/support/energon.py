"""Runs Energon in a process of its own, since it forks and installs hooks.

It reads a JSON object: `prepare` has arguments for `energon prepare`, `replace` has edits to make
in files after that, and `load` has arguments for `samples`, whose results go to the file named.
"""

import json
import sys
from pathlib import Path

from megatron import energon
from megatron.energon.tools.prepare import command


class Encoder(energon.TaskEncoder):
    cookers = (energon.Cooker(energon.stateless(lambda sample: sample)),)

    def encode_sample(self, sample):
        if isinstance(sample, dict):
            return sample["__key__"], sample["__subflavors__"], None
        return sample.__key__, sample.__subflavors__, sample.text

    def batch(self, samples):
        return samples


def samples(path, split, draws):
    """`draws` is None for validation, 0 for one epoch of training, or a number of its samples."""
    workers = energon.WorkerConfig.default_worker_config(0)
    options = {"split_part": split, "worker_config": workers, "task_encoder": Encoder()}
    if draws is None:
        data = energon.get_val_dataset(path, batch_size=1, **options)
    else:
        options |= {"shuffle_buffer_size": None, "max_samples_per_sequence": None}
        options |= {"virtual_epoch_length": draws} if draws else {"repeat": False}
        data = energon.get_train_dataset(path, batch_size=1, **options)
    return [sample for batch in energon.get_loader(data) for sample in batch]


if __name__ == "__main__":
    work = json.load(sys.stdin)
    for arguments in work["prepare"]:
        usual = ["--non-interactive", "--no-progress", "--num-workers", "1"]
        command([*arguments, *usual], standalone_mode=False)
    for name, (old, new) in work["replace"].items():
        text = Path(name).read_text()
        assert old in text, text
        Path(name).write_text(text.replace(old, new))
    Path(sys.argv[1]).write_text(json.dumps([samples(*case) for case in work["load"]]))
