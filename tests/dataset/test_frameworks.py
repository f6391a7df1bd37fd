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
from torch.utils.data import DataLoader, IterableDataset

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


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_count_of_epochs_that_missed_a_stateful_dataloaders_state_is_refused(small):
    from torchdata.stateful_dataloader import StatefulDataLoader

    saved, resumed = (StatefulDataLoader(load(small), batch_size=None) for _ in range(2))
    saved.dataset.set_epoch(5)
    list(islice(saved, 2))
    resumed.load_state_dict(saved.state_dict())
    resumed.dataset.set_epoch(0)
    assert [batch.epoch for batch in resumed] == [5] * 4
    with pytest.raises(gpuaug.SettingsError, match="back from epoch 6"):
        resumed.dataset.set_epoch(1)


@pytest.fixture
def fit(tmp_path):
    """Trains for 3 epochs under Lightning, with a checkpoint at every step."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint as Saving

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

    class SavingEarly(lightning.Callback):
        def on_train_batch_start(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / "first" / f"before-{trainer.global_step}.ckpt")

        def on_train_epoch_start(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / "first" / f"start-{trainer.global_step}.ckpt")

    def run(*loaders, resume=None, **options):
        folder = tmp_path / ("resumed" if resume else "first")
        save = Saving(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
        callbacks = [save]
        if not resume:
            callbacks += [SavingEarly(), Saving(folder, "end-{step}", save_top_k=-1)]
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", callbacks=callbacks, **quiet, **{"max_epochs": 3} | options
        )
        name = f"step={resume}" if isinstance(resume, int) else resume
        checkpoint = resume and tmp_path / "first" / f"{name}.ckpt"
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("stateful", [False, True], ids=["bare", "stateful"])
@pytest.mark.parametrize(
    ("mode", "limits", "checkpoints"),
    [
        ({"steps_per_epoch": math.inf}, {"max_steps": 4}, {"step=2": 2, "before-2": 2}),
        ({}, {"max_epochs": 2}, {"end-step=3": 3, "before-2": 2, "start-3": 3}),
        ({}, {"max_steps": 7, "max_epochs": -1}, {"end-step=3": 3}),
        ({}, {"limit_train_batches": 2}, {"step=1": 1, "step=2": 2, "end-step=2": 2}),
        ({}, {"limit_train_batches": 2, "max_steps": 5}, {"end-step=2": 2}),
    ],
    ids=["endless", "epochs", "steps", "shortened", "shortened steps"],
)
def test_lightning_resumes_exactly(small, fit, stateful, mode, limits, checkpoints):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def loader():
        torch.manual_seed(torch.initial_seed() + 1)  # The state must bring the seed.
        data = load(small, 8, **TRAIN, **mode)
        return StatefulDataLoader(data, batch_size=None) if stateful else data

    unbroken = fit(loader(), **limits).seen
    assert len(set(map(tuple, unbroken))) == len(unbroken)
    for name, steps in checkpoints.items():
        assert fit(loader(), resume=name, **limits).seen == unbroken[steps:]


def test_lightning_resumes_a_stand_in(fit):
    def data():
        options = {name: TRAIN[name] for name in ("transform", "masks")}
        return gpuaug.SyntheticBatches(None, 2, steps_per_epoch=3, device="cpu", **options)

    fit(data(), max_epochs=1)
    assert len(fit(data(), resume=1, max_epochs=2).seen) == 5


def test_a_second_fit_goes_on_with_the_batch_that_lightning_read_ahead(small, fit):
    data, bare = (load(small, **TRAIN, steps_per_epoch=math.inf) for _ in range(2))
    seen = fit(data, max_steps=2).seen + fit(data, max_steps=2).seen
    assert seen == [batch.sample_keys for batch in islice(bare, 4)]


def test_lightning_changes_the_batch_size_only_between_epochs(small, fit):
    fit(load(small, 8, **TRAIN), max_epochs=1)
    with pytest.raises(gpuaug.SettingsError, match="size of 8, which is now 12"):
        fit(load(small, 12, **TRAIN), resume=1)
    resumed = fit(load(small, 12, **TRAIN), resume="end-step=3", max_epochs=2)
    assert sorted(key for batch in resumed.seen for key in batch) == keys(load(small))


def test_a_dataloader_under_lightning_serves_only_for_validation(small, fit):
    def wrapped():
        return DataLoader(load(small, **TRAIN), batch_size=None)

    with pytest.raises(gpuaug.SettingsError, match="the Dataset itself"):
        fit(wrapped())
    model = fit(load(small, 23, **TRAIN), wrapped(), max_epochs=1, num_sanity_val_steps=0)
    assert sorted(model.validated) == keys(load(small))


def test_lightning_does_not_resume_a_dataset_that_a_wrapper_hides(small, fit):
    class Hiding(IterableDataset):
        def __iter__(self):
            yield from load(small, **TRAIN, seed=0)

        def __len__(self):
            return 6

    unbroken = fit(Hiding(), max_epochs=2).seen
    assert unbroken[:6] != unbroken[6:]
    with pytest.raises(gpuaug.SettingsError, match=r"epoch 1, batch 2.*start_offset="):
        fit(Hiding(), resume=8)
    resumed = fit(load(small, **TRAIN, seed=0, start_offset=23 + 8), resume=8, max_epochs=2)
    assert resumed.seen == unbroken[8:]


@pytest.fixture
def accelerator():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, GradientState

    yield Accelerator(gradient_accumulation_steps=4, cpu=True)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("mode", [{}, {"steps_per_epoch": 6}], ids=["epochs", "stream"])
def test_an_epochs_last_batch_ends_accelerates_accumulation(small, accelerator, mode):
    def syncs(loader, validation):
        found = []
        for _ in range(2):
            next(iter(validation))
            for step, _ in enumerate(loader):
                if step in (1, 5):
                    assert len(list(validation)) == 6
                with accelerator.accumulate():
                    found.append(accelerator.sync_gradients)
        return found

    found = syncs(accelerator.prepare(load(small, **mode)), load(small))
    assert not accelerator.gradient_state.in_dataloader
    assert found == syncs(accelerator.prepare(DataLoader(range(6))), load(small))
    assert sum(found) == 4


def test_a_dataloader_that_accelerate_has_prepared_is_refused(small, accelerator):
    with pytest.raises(gpuaug.SettingsError, match="the Dataset itself"):
        next(iter(accelerator.prepare(DataLoader(load(small), batch_size=None))))


def test_skipping_batches_under_accelerate_names_the_way_to_resume(small, accelerator):
    with pytest.raises(gpuaug.SettingsError, match="register_for_checkpointing"):
        accelerator.skip_first_batches(accelerator.prepare(load(small)), 2)
