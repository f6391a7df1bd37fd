"""Real training frameworks, real torchrun, and a real SIGKILL."""

import math
import os
import re
import socket
import subprocess
import sys
import warnings
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import gpuaug
from tests.support.paths import ROOT
from tests.support.references import assert_same
from tests.support.shards import TRAIN, keys, load

EXAMPLE = ROOT / "examples" / "train_ijepa.py"


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, *launcher.split(), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(job):
    try:
        output, _ = job.communicate(timeout=240)
    finally:
        job.terminate()
    assert job.returncode == 0
    return output


def test_the_example_killed_and_resumed_ends_with_the_same_weights(small, tmp_path):
    import psutil

    def train(name):
        options = "--steps 60 --save-every 7 --batch-size 2 --size 32 --patch-size 4 --width 32"
        return torchrun(
            EXAMPLE, "--shards", small, "--checkpoint", tmp_path / name, *options.split()
        )

    losses = list(map(float, re.findall(r"loss (\S+)", finish(train("unbroken.pt")))))
    assert losses[-1] < 0.7 * losses[0]

    with train("killed.pt") as job:
        assert job.stdout.readline().startswith("step 7 ")
        for process in [*psutil.Process(job.pid).children(), job]:
            process.kill()
    assert torch.load(tmp_path / "killed.pt")["step"] < 35  # In mid-epoch: each has 5 steps.
    assert "step 7 " not in finish(train("killed.pt"))
    assert_same(torch.load(tmp_path / "killed.pt"), torch.load(tmp_path / "unbroken.pt"))


TWO_RANKS = """
import sys, pytest, torch, torch.distributed as dist, gpuaug
from accelerate import Accelerator

def labels(data):
    return [label for batch in data for label in batch.labels[batch.valid].tolist()]

early = gpuaug.Dataset(sys.argv[1], 4)
accelerator = Accelerator(cpu=True)
everyone = [None, None]
dist.all_gather_object(everyone, labels(accelerator.prepare(early)))
assert sorted(everyone[0] + everyone[1]) == list(range(23)) and len(everyone[0]) == 12
accelerator.register_for_checkpointing(early)
accelerator.save_state(sys.argv[2])
dist.barrier()
early.set_epoch(5)
accelerator.load_state(sys.argv[2])
assert early.epoch == 1

wrapped = torch.utils.data.DataLoader(gpuaug.Dataset(sys.argv[1], 4), batch_size=None)
if dist.get_rank() == 0:
    with pytest.raises(gpuaug.SettingsError, match="the Dataset itself"):
        next(iter(accelerator.prepare(wrapped)))

group = dist.new_group([1])
if dist.get_rank() == 1:
    assert sorted(labels(gpuaug.Dataset(sys.argv[1], 4, group=group))) == list(range(23))
else:
    with pytest.raises(gpuaug.SettingsError, match="PlaceholderBatches"):
        gpuaug.Dataset(sys.argv[1], 4, group=group)
    assert next(iter(gpuaug.PlaceholderBatches(sys.argv[1], 4, group=group))).labels[0] == -1
mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
assert len(gpuaug.Dataset(sys.argv[1], 4, group=mesh["dp"])) == 6
dist.barrier()
print("done")
"""


def test_accelerate_and_process_groups_on_two_ranks(small, tmp_path):
    (tmp_path / "job.py").write_text(TWO_RANKS)
    assert finish(torchrun(tmp_path / "job.py", small, tmp_path / "saved")).count("done") == 2


def test_group_may_list_ranks(small, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert keys(load(small, group=[0, 2])) == keys(load(small, rank=1, world_size=2))
    with pytest.raises(gpuaug.SettingsError, match="not in group"):
        len(load(small, group=[1, 3]))


def test_it_works_in_a_dataloader_and_refuses_workers(small):
    assert_same(list(DataLoader(load(small, **TRAIN), batch_size=None)), list(load(small, **TRAIN)))
    with pytest.raises(gpuaug.SettingsError, match="num_workers=0"):
        list(DataLoader(load(small), batch_size=None, num_workers=1))
    with pytest.raises(gpuaug.SettingsError, match="needs batch_size=None"):
        list(DataLoader(load(small)))


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("steps", [0, 2, 6, 7], ids=["start", "middle", "last", "exhausted"])
def test_a_stateful_dataloader_resumes(small, steps):
    from torchdata.stateful_dataloader import StatefulDataLoader

    bare = load(small, **TRAIN)
    expected = [*bare, *bare, *bare]
    saved, resumed = (StatefulDataLoader(load(small, **TRAIN), batch_size=None) for _ in range(2))
    found = list(islice(saved, steps))
    resumed.load_state_dict(saved.state_dict())
    found += [*resumed, *resumed]
    assert len(found) >= 12
    assert_same(found, expected[: len(found)])


@pytest.fixture
def fit(tmp_path):
    """Trains for 3 epochs under Lightning, with a checkpoint at every step."""
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(3, 16, 16))
            self.seen, self.validated = [], []

        def training_step(self, batch):
            self.seen.append(batch.sample_keys)
            error = (batch.images - self.weight).square().mean()
            return error * batch.context_masks[0].float().mean() / 100

        def validation_step(self, batch):
            self.validated += batch.sample_keys

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    def run(*loaders, resume=None, **options):
        folder = tmp_path / ("resumed" if resume else "first")
        save = lightning.pytorch.callbacks.ModelCheckpoint(
            folder, "{step}", every_n_train_steps=1, save_top_k=-1
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, callbacks=[save], **quiet, **options
        )
        checkpoint = resume and tmp_path / "first" / f"step={resume}.ckpt"
        trainer.fit(model := Model(), *loaders, ckpt_path=checkpoint)
        return model

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Lightning's advice on workers, lengths and folders.
        yield run


@pytest.mark.parametrize("mode", [{}, {"steps_per_epoch": 6}], ids=["epochs", "stream"])
def test_lightning_resumes_from_any_step_to_the_same_weights(small, fit, caplog, mode):
    unbroken = fit(load(small, **TRAIN, **mode), load(small), num_sanity_val_steps=0)
    assert len(unbroken.seen) == 18 and unbroken.validated == 3 * keys(load(small))
    for step in 1, 5, 6, 8, 12:
        resumed = fit(load(small, **TRAIN, **mode), load(small), resume=step)
        assert resumed.seen == unbroken.seen[step:]
        assert torch.equal(resumed.weight, unbroken.weight)
    assert not [record for record in caplog.records if record.name == "gpuaug"]


def test_under_lightning_a_stream_resumes_at_another_batch_size(small, fit):
    first = fit(load(small, 4, **TRAIN, steps_per_epoch=6))
    resumed = fit(load(small, 8, **TRAIN, steps_per_epoch=6), resume=3)
    order = [key for batch in first.seen for key in batch]
    assert [key for batch in resumed.seen for key in batch][:60] == order[12:]


def test_what_lightning_would_miscount_is_warned_of(small, fit, caplog):
    fit(load(small, 4, **TRAIN), max_steps=3)
    fit(load(small, 8, **TRAIN), resume=3, max_steps=4)
    fit(load(small, **TRAIN, steps_per_epoch=math.inf), max_steps=1)
    fit(DataLoader(load(small, **TRAIN), batch_size=None), max_steps=1)
    for sign in "batch size had not changed", "ahead of an endless", "DataLoader hides":
        assert sign in caplog.text
