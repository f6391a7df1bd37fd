"""What a newcomer tries on a Batch works, or says what to write. To libraries it stays a dict."""

import copy
import pickle
from collections import UserDict
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from torch.utils.data import default_collate, default_convert

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import load

ADVICE = r'output=\("images", "labels"\)'


@pytest.fixture
def batch(small):
    return next(iter(load(small, device="cpu")))


@pytest.mark.parametrize(
    "code",
    [
        "images, labels = batch",
        "images, labels = Batch(images=1, labels=2)",
        "images, *others = batch",
        "*others, labels = batch",
        "for images, labels in data: pass",
        "for step, (images, labels) in enumerate(data): pass",
        "[labels for images, labels in data]",
    ],
)
def test_unpacking_says_what_to_write(small, batch, code):
    with load(small) as data, pytest.raises(TypeError, match=ADVICE):
        exec(code, {"batch": batch, "data": data, "Batch": gpuaug.Batch})


def test_the_advice_works(small, batch):
    for images, labels in load(small, device="cpu", output=("images", "labels")):
        assert_same([images, labels], [batch.images, batch.labels])
        break


@pytest.mark.parametrize("kind", [gpuaug.Dataset, gpuaug.SyntheticBatches])
def test_indexing_says_what_to_write(small, batch, kind):
    with pytest.raises(TypeError, match=r"next\(iter\(data\)\)"):
        kind(small, 4)[0]
    with pytest.raises(KeyError, match=ADVICE):
        batch[0]
    with pytest.raises(KeyError, match=r"^'image'$"):
        batch["image"]


def test_it_is_still_a_dict(batch):
    first, *others = batch.keys()
    assert list(batch) == [name for name in batch] == [first, *others]  # noqa: C416
    copies = dict(batch), {**batch}, dict(**batch), copy.copy(batch), default_convert(batch)
    for same in *copies, pickle.loads(pickle.dumps(batch)):
        assert_same(dict(same), dict(batch))
    assert default_collate([batch, batch]).images.shape == (2, *batch.images.shape)


def test_a_compiled_function_may_loop_over_it():
    def total(batch):
        return sum(batch[name].sum() for name in batch) + batch.images.sum()

    batch = gpuaug.Batch(images=torch.ones(2), labels=torch.ones(3))
    assert torch.compile(total, backend="eager", fullgraph=True)(batch) == 7


class Pair(NamedTuple):
    tokens: torch.Tensor
    text: str


@dataclass(frozen=True)
class Held:
    pair: Pair


def by_lightning(batch, device):
    return pytest.importorskip("lightning.fabric.utilities").move_data_to_device(batch, device)


def by_accelerate(batch, device):
    return pytest.importorskip("accelerate.utils").send_to_device(batch, device)


def without_blocking(batch, device):
    return batch.to(device=torch.device(device), non_blocking=True)


@pytest.mark.parametrize("move", [gpuaug.Batch.to, without_blocking, by_lightning, by_accelerate])
def test_moving_reaches_every_tensor_and_leaves_the_original(batch, move):
    batch.samples = [UserDict(held=Held(Pair(torch.ones(2), "text")))]
    moved = move(batch, "meta")
    assert type(moved) is gpuaug.Batch and list(moved) == list(batch)
    assert (moved.sample_keys, moved.step) == (batch.sample_keys, 0)
    for each, kind in (moved, "meta"), (batch, "cpu"), (batch.cpu(), "cpu"):
        tensors = each.images, each.valid, each.samples[0]["held"].pair.tokens
        assert {tensor.device.type for tensor in tensors} == {kind}


def test_a_copy_to_a_gpu_does_not_block_unless_asked(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: (device, non_blocking))
    batch = gpuaug.Batch(valid=torch.ones(1))
    assert batch.cuda().valid == batch.to("cuda").valid == ("cuda", True)
    assert batch.to("cuda:1", non_blocking=False).valid == ("cuda:1", False)
    assert batch.cpu().valid == ("cpu", False)


def test_only_tensors_on_the_cpu_are_pinned(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: "pinned")
    pinned = gpuaug.Batch(images=torch.ones(1, device="meta"), boxes=[torch.ones(1)]).pin_memory()
    assert pinned.images.is_meta and pinned.boxes == ["pinned"]


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([torch.float16], {}, "Dataset dtype=torch.float16,"),
        (["cpu", torch.float16], {}, "Dataset dtype=torch.float16,"),
        (["cpu", torch.float16], {"non_blocking": True}, "Dataset dtype=torch.float16,"),
        (["cpu", torch.float16, True], {}, "Dataset dtype=torch.float16,"),
        (["cpu"], {"dtype": torch.bfloat16}, r"images.to\(dtype=torch.bfloat16\)"),
        ([], {"memory_format": torch.channels_last}, "memory_format=torch.channels_last,"),
        ([], {}, "takes only a device"),
    ],
    ids=str,
)
def test_a_dtype_or_a_memory_format_names_the_datasets_option(batch, arguments, options, words):
    with pytest.raises(TypeError, match=words):
        batch.to(*arguments, **options)
