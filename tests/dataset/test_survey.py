"""survey, which makes an array of a function's results."""

import io
import math
import sys
import threading

import numpy as np
import pytest

import gpuaug
from gpuaug import Blend, Part, Repeated, Subset, Weighted, survey
from gpuaug.core import progress
from tests.support.blends import named, prepare, stored, text_shards
from tests.support.selections import items
from tests.support.shards import picture, tar, write


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    return text_shards(tmp_path_factory.mktemp("survey"), "a", 600, each=250)


def key(sample):
    return sample.key


def number(sample):
    return sample["json"]["n"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (number, np.arange(600)),
        (lambda sample: number(sample) < 9, np.arange(600) < 9),
        (lambda sample: number(sample) / 2 if number(sample) > 500 else 0, None),
        (lambda sample: (number(sample), 1), np.array([(n, 1) for n in range(600)])),
        (lambda sample: sample["json"]["words"][1], np.array([f"word {n}" for n in range(600)])),
    ],
)
def test_the_results_make_an_array_that_can_be_saved(a, function, expected, monkeypatch):
    monkeypatch.setattr(sys.modules["gpuaug.dataset.survey"], "_CHUNK", 100)
    if expected is None:
        expected = np.where(np.arange(600) > 500, np.arange(600) / 2, 0)
    file = io.BytesIO()
    np.save(file, survey(a, function, threads=2), allow_pickle=False)
    np.testing.assert_array_equal(np.load(io.BytesIO(file.getvalue())), expected, strict=True)


def test_it_counts_samples_as_the_wrappers_do(a, tmp_path):
    folder = text_shards(tmp_path, "b", 30)
    prepare(folder, [10] * 3, "split_parts: {train: [0.tar, 2.tar]}\nexclude: [0.tar/b0003]")
    prepared = gpuaug.open_source(folder)
    assert survey(prepared, key).tolist() == named("b", [0, 1, 2, *range(4, 10), *range(20, 30)])
    picked = Subset(a, [500, 3, 77, 260, 9])
    blend = Blend([Part(picked, subset=(1, None)), prepared, Part(items(4), subflavors={"k": 1})])
    for source in a, items(9), picked, prepared, blend, Subset(blend, range(1, 27, 2)):
        found = survey(source, key)
        assert found.tolist() == stored(source)
        assert stored(Subset(source, [1, 4])) == found[[1, 4]].tolist()
        assert set(stored(Weighted(source, found == found[-1]))) == {found[-1]}
    assert survey(blend, lambda sample: "k" in sample.subflavors).sum() == 4
    assert survey(Repeated(Weighted(picked, [0, 1, 0, 0, 0])), number).tolist()[:2] == [500, 3]


def test_it_opens_no_image_of_a_folder(tmp_path):
    for name in "xy":
        (tmp_path / name).mkdir()
        picture(0).save(tmp_path / name / "0.jpg")
    folder = gpuaug.ImageFolder(tmp_path)
    assert len(folder) == 2
    (tmp_path / "y" / "0.jpg").unlink()
    assert survey(folder, lambda sample: sample["cls"]).tolist() == [0, 1]


def test_it_shows_its_progress(a, monkeypatch):
    bars = []
    monkeypatch.setattr(progress, "_Bar", lambda items, **bar: bars.append(bar) or items)
    survey(Subset(a, range(7)), key)
    assert (bars[-1]["desc"], bars[-1]["total"]) == ("Surveying", 7)


def test_a_bad_sample_is_named_or_gets_the_fill(tmp_path):
    documents = b'{"n": 1}', b"{", b"{}", b'{"n": null}', b'{"n": 5}'
    shard = write(tmp_path / "0.tar", tar((f"{i}.json", d) for i, d in enumerate(documents)))
    problems = "has a .json member that cannot", "raise KeyError", "return None"
    for bad, problem in enumerate(problems, 1):
        with pytest.raises(gpuaug.DataError, match=f"0.tar: sample '{bad}' .*{problem}"):
            survey(Subset(shard, [0, bad]), number, threads=3)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]
    found = survey(shard, number, on_error="skip", fill=math.nan)
    np.testing.assert_array_equal(found, [1, math.nan, math.nan, math.nan, 5])
    with pytest.raises(gpuaug.SettingsError, match="fill=False"):
        survey(shard, number, on_error="skip")


def test_a_damaged_shard_is_counted_as_a_dataset_counts_it(tmp_path):
    folder = text_shards(tmp_path, "a", 20)
    write(folder / "0.tar", (folder / "0.tar").read_bytes()[:9000])
    with pytest.raises(gpuaug.DataError, match=r"0\.tar: the shard"):
        survey(folder, key)
    assert survey(folder, key, on_error="skip", fill="").tolist() == stored(folder, on_error="skip")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([3], r"has the result \[3\], and the first had \[1, 2\]"),
        (["a", "b"], "all numbers or texts"),
        ([1, "b"], "only numbers or only texts"),
        ({"a": 1}, "Return a number"),
        ([1, [2]], "Return a number"),
    ],
)
def test_results_that_make_no_array_are_refused(second, message):
    with pytest.raises(gpuaug.DataError, match=f"sample '1' .*{message}"):
        survey(items(2), lambda sample: second if sample["n"] else [1, 2])


@pytest.mark.parametrize("form", [str, lambda text: (text, "b")], ids=["text", "tuple"])
@pytest.mark.parametrize("long_one", [0, 350])
def test_a_long_text_does_not_widen_the_others(a, form, long_one, monkeypatch):
    monkeypatch.setattr(sys.modules["gpuaug.dataset.survey"], "_CHUNK", 100)
    expected = [form("x" * 5000 if n == long_one else f"cat {n}") for n in range(600)]
    found = survey(a, lambda sample: expected[number(sample)])
    assert found.tolist() == np.array(expected).tolist()
    assert {type(text) for text in found.flat} == {str}
    assert found.itemsize == 8
