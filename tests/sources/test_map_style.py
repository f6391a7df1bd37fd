import io
import pickle
import threading
import time

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import gpuaug
from tests.support.shards import encode, load, numbered, picture, samples
from tests.support.trees import AWKWARD, tree


class Made:
    def __init__(self, make, count=5):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        return self.make(number)


def png(number):
    return encode(picture(number), "PNG")


FORMS = {
    "bytes": png,
    "bytes in a tensor": lambda n: torch.frombuffer(bytearray(png(n)), dtype=torch.uint8),
    "bytes in a mapping": lambda n: {"bytes": png(n), "path": None},
    "Pillow": picture,
    "Pillow, not loaded": lambda n: Image.open(io.BytesIO(png(n))),
    "array": lambda n: np.asarray(picture(n)),
    "tensor": lambda n: pil_to_tensor(picture(n)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_image_gives_its_pixels(form):
    (batch,) = load(Made(lambda n: (FORMS[form](n), n + 3)), 8, transform=[])
    torch.testing.assert_close(batch.images, torch.stack([to_tensor(picture(n)) for n in range(5)]))
    assert (batch.labels.tolist(), batch.sample_keys) == ([3, 4, 5, 6, 7], list("01234"))


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (picture, [-100, -100]),
        (lambda n: [png(n), torch.tensor(n)], [0, 1]),
        (lambda n: {"image": picture(n), "label": np.int8(n)}, [0, 1]),
        (lambda n: {"img": picture(n), "target": n}, [0, 1]),
        (lambda n: {"png": png(n), "cls": b"%d" % n, "label": "cat"}, [0, 1]),
    ],
)
def test_every_form_of_item_gives_its_label(make, labels):
    for dataset in Made(make, 2), [make(0), make(1)]:
        assert [label for _, label in samples(dataset)] == labels


def test_a_mapping_can_be_chosen_from():
    items = [{"Photo": picture(n), "fine": n * 2, "text": f"é{n}", "json": [n]} for n in range(2)]
    (batch,) = load(items, image="Photo", label=lambda r: r["fine"], fields=("text", "json"))
    assert batch.labels.tolist() == [0, 2]
    assert batch.fields == {"text": ["é0", "é1"], "json": [[0], [1]]}


def test_torchvisions_datasets_work_also_in_a_copy(tmp_path):
    theirs = torchvision.datasets.ImageFolder(tree(tmp_path, AWKWARD))
    (ours,) = load(gpuaug.ImageFolder(tmp_path), 16, shuffle=True)
    (batch,) = pickle.loads(pickle.dumps(load(theirs, 16, shuffle=True)))
    assert torch.equal(batch.images, ours.images)
    assert torch.equal(batch.labels, ours.labels)
    assert samples(torch.utils.data.Subset(theirs, [9, 0])) == [("0", 4), ("1", 0)]


@pytest.mark.parametrize("collect", [list, tuple, np.array, dict.fromkeys])
def test_paths_in_any_list_are_shards(small, collect):
    assert samples(collect([str(small / "small-0.tar")])) == numbered(range(10))


@pytest.mark.parametrize("error", [KeyError, IndexError, StopIteration])
def test_an_exception_is_a_bad_sample(error):
    def make(number):
        if number in (0, 3):
            raise error("no luck")
        return picture(number), number

    with pytest.raises(gpuaug.DataError, match=r"Made: sample '0' .*no luck") as caught:
        samples(Made(make))
    assert isinstance(caught.value.__cause__, error)
    assert samples(Made(make), on_error="skip") == [("1", 1), ("2", 2), ("4", 4)]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda n: to_tensor(picture(n)) * 4 - 2, "ToRGB.*normalizes"),
        (lambda n: ("cat.jpg", n), "a str where an image"),
        (lambda n: Image.open(io.BytesIO(png(n)[:999])), "truncated"),
        (lambda n: (picture(n), "cat"), "label 'cat'"),
    ],
)
def test_a_wrong_item_is_named(make, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        samples(Made(make))


def test_an_iterable_dataset_is_refused():
    with pytest.raises(gpuaug.SettingsError, match=r"Lmdb\.write"):
        load(torch.utils.data.ChainDataset([]))


def test_items_are_taken_in_turn_unless_the_dataset_is_thread_safe():
    shared, meeting = [0], threading.Barrier(2, timeout=20)

    def seek_then_read(number):
        shared[0] = number
        time.sleep(0.005)
        return picture(0), shared[0]

    def meet(number):
        meeting.wait()
        return picture(0), number

    assert [label for _, label in samples(Made(seek_then_read, 8), threads=4)] == list(range(8))
    safe = Made(meet, 2)
    safe.thread_safe = True
    assert samples(safe, threads=2) == [("0", 0), ("1", 1)]


def test_an_undecoded_image_may_have_only_a_path(tmp_path):
    path = tree(tmp_path, ["a.png"]) / "a.png"
    forms = {"bytes": None, "path": str(path)}, {"path": path}, {"bytes": png(0), "path": "gone"}
    items = [{"image": form} for form in forms]
    (batch,) = load(items, transform=[])
    torch.testing.assert_close(batch.images, torch.stack([to_tensor(picture(0))] * 3))
    with pytest.raises(gpuaug.DataError, match=r"a\.png', which has a size .* over the limit"):
        samples(items, max_member_bytes=10)


@pytest.mark.parametrize(
    ("path", "complaint"),
    [("gone.png", "'gone.png', which cannot be read"), ("zip://a::b", "not that of a local file")],
)
def test_a_path_that_leads_to_no_file_is_named(path, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        samples([{"image": {"bytes": None, "path": path}}])
