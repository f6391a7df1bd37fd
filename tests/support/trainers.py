"""Tiny runs of transformers' Trainer. As a program, it runs some on two and on three ranks."""

import gc
import multiprocessing
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import gpuaug

CLASSES = 32
PIXELS = np.random.default_rng(0).integers(0, 256, (CLASSES, 8, 8, 3), np.uint8)


def numbered(samples, batch_size=2, **options):
    """A Dataset whose labels are its samples' numbers."""
    source = gpuaug.InMemory(PIXELS[:samples], list(range(samples)))
    options = {"transform": [], "output": "model", "device": "cpu", "threads": 1} | options
    return gpuaug.Dataset(source, batch_size, **options)


class Probe(torch.nn.Module):
    """A classifier that notes the labels that it is trained on."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(192, CLASSES))
        self.seen = []

    def forward(self, pixel_values, labels):
        if self.training:
            self.seen += labels.tolist()
        logits = self.layers(pixel_values.flatten(1))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def vit():
    """Unlike Probe, it divides its loss by the rows of all ranks if Trainer tells it those."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(
        **sizes,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_labels=CLASSES,
        initializer_range=1.0,
    )
    return transformers.ViTForImageClassification(config).eval()


class Detector(torch.nn.Module):
    """It takes a list of labels and returns lists and single numbers, as DETR does."""

    def forward(self, pixel_values, labels):
        means = pixel_values.mean((1, 2, 3))
        loss = torch.cat([label["boxes"][:1, 0] for label in labels]).mean()
        return {"loss": loss, "loss_dict": {"boxes": loss}, "layers": [{"means": means}] * 3}


def with_boxes(batch):
    """Sample n has n + 1 boxes, which are full of n."""
    labels = [{"boxes": torch.full((n + 1, 4), float(n))} for n in batch.labels.tolist()]
    return {"pixel_values": batch.images, "labels": labels}


def trainer(folder, train=None, val=None, *, model=None, metrics=None, callbacks=None, **options):
    import transformers

    class Mixed(gpuaug.TrainerMixin, transformers.Trainer):
        pass

    defaults = {"num_train_epochs": 2, "save_strategy": "no", "learning_rate": 0.01}
    args = transformers.TrainingArguments(
        str(folder), use_cpu=True, disable_tqdm=True, **defaults | options
    )
    return Mixed(
        model or Probe(),
        args,
        train_dataset=train,
        eval_dataset=val,
        compute_metrics=metrics,
        callbacks=callbacks,
    )


def trained(run, checkpoint=None):
    """The labels that a run trains on, and its last weights."""
    run.model.seen = []
    run.train(checkpoint and str(checkpoint))
    return run.model.seen, run.model.layers[1].weight.tolist()


def evaluations(folder):
    """What this rank is told of Datasets that do not divide among two or three ranks."""
    found = {}
    run = trainer(folder, model=vit())
    for samples in 1, 7, 11:  # With 1 and 7, a last batch is only a filler on some ranks.
        found[samples] = run.predict(numbered(samples, filler="ignore"))
    assert run.args.average_tokens_across_devices
    found["whole on each"] = run.predict(numbered(7, shuffle=False, world_size=1))

    calls = []

    def note(prediction, compute_result):
        calls.append((prediction.label_ids.tolist(), len(prediction.losses), compute_result))
        return {}

    options = {"batch_eval_metrics": True, "include_for_metrics": ["loss"]}
    trainer(folder, val=numbered(7, shuffle=False), metrics=note, **options).evaluate()
    found["calls"] = calls

    run = trainer(folder, model=Detector(), eval_do_concat_batches=False)
    found["boxes"] = run.predict(numbered(7, shuffle=False, output=with_boxes))
    return found


def _rank(folder, rank, size):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
    store = dist.FileStore(str(folder / "store"), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    found = evaluations(folder)
    saving = {"save_strategy": "steps", "save_steps": 2, "seed": rank}
    found["whole"] = trained(trainer(folder, numbered(13, 6 // size), **saving))
    dist.barrier()
    found["resumed"] = trained(trainer(folder, numbered(13, 6 // size)), folder / "checkpoint-2")
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))
    dist.barrier()


def main(root):
    """Import once, and fork the ranks."""
    sys.modules["kernels"] = None
    from transformers import Trainer, ViTForImageClassification  # noqa: F401

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    list(numbered(2))  # It loads the native code.
    gc.freeze()  # Each `train` collects garbage.
    for size in 2, 3:
        folder = root / str(size)
        folder.mkdir()
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=_rank, args=(folder, rank, size), daemon=True) for rank in range(size)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join(200)
        assert [each.exitcode for each in ranks] == [0] * size


if __name__ == "__main__":
    main(Path(sys.argv[1]))
