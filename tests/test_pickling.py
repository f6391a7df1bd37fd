"""Old pickles load and give the same results, and new ones name nothing internal."""

import copy
import inspect
import io
import json
import operator
import pickle
import pickletools
import subprocess
import sys
import zipfile

import pytest
import torch

import gpuaug
from tests.fixtures import make_source_pickles, make_versioned_pickles
from tests.fixtures.make_pickles import ARCHIVE, modules, result, settings
from tests.support.shards import keys, load, samples

forms = pytest.mark.parametrize("suffix", ["pickle", "pt"])


def old(name, suffix):
    with zipfile.ZipFile(ARCHIVE) as archive:
        saved = archive.read(f"{name}.{suffix}")
    if suffix == "pickle":
        return pickle.loads(saved)
    return torch.load(io.BytesIO(saved), weights_only=False)


def assert_released_result(name, module):
    torch.testing.assert_close(result(module), old("results", "pt")[name])


def named_modules(value):
    """The strings in its pickle that could name a module of gpuaug's."""
    strings = (argument for _, argument, _ in pickletools.genops(pickle.dumps(value)))
    return {text for text in strings if isinstance(text, str) and text.startswith("gpuaug.")}


@forms
def test_old_settings_load_as_equal_ones(suffix):
    checkpoint = old("checkpoint", suffix)["hyper_parameters"]
    for name, value in settings().items():
        assert old(name, suffix) == checkpoint[name] == value
    batch = old("batch", suffix)
    assert type(batch) is gpuaug.Batch
    assert (batch.images.sum(), batch.sample_keys) == (6, ["a", "b"])


@forms
def test_old_modules_give_the_results_that_they_gave(suffix):
    checkpoint = old("checkpoint", suffix)["hyper_parameters"]
    for name, module in modules().items():
        for loaded in old(name, suffix), checkpoint[name]:
            assert_released_result(name, loaded)
            assert (repr(loaded), loaded.training) == (repr(module), module.training)
            assert named_modules(loaded) == {"gpuaug.pickling"}
    assert_released_result("torchvision views", gpuaug.Augment(old("torchvision views", suffix)))


def test_old_sources_and_cooking_settings_load_and_work(tmp_path, monkeypatch):
    pytest.importorskip("lmdb")
    with zipfile.ZipFile(make_source_pickles.ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    found = pickle.loads((tmp_path / "objects.pickle").read_bytes())
    photos = [("ant/a.png", 0), ("bee/b.png", 1)]
    assert samples(found["folder"]) == samples(found["listed folder"]) == photos
    assert samples(found["memory"]) == [("m", 5)]
    assert samples(found["lmdb"]) == [("00000000", 3)]
    assert samples(found["part"]) == [("t", 9), ("t", 9)]
    assert sorted(samples(found["blend"])) == [("m", 5), ("t", 9)]
    cooker = gpuaug.Cooker(operator.getitem, subflavors={"kind": "web"}, finish=dict)
    assert found["cooker"] == cooker
    assert found["packing"] == gpuaug.Packing(4, sorted, list)

    (tmp_path / "photos/ant/new.mp4").touch()  # It is no sample, as in that release.
    data = load(gpuaug.ImageFolder("photos"), 1)
    data.load_state_dict(json.loads((tmp_path / "folder-state.json").read_text()))
    assert keys(data) == ["bee/b.png"]


def test_an_old_pickle_loads_before_gpuaug_is_imported():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    with zipfile.ZipFile(ARCHIVE) as archive:
        saved = archive.read("flip.pickle")
    done = subprocess.run([sys.executable, "-c", code], input=saved, capture_output=True)
    assert done.stdout.strip() == b"RandomHorizontalFlip(p=0.4)", done.stderr


@pytest.fixture
def versioned(tmp_path, monkeypatch):
    """Loads one of the pickles of format 1, beside their data."""
    with zipfile.ZipFile(make_versioned_pickles.ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda name: pickle.loads((tmp_path / f"{name}.pickle").read_bytes())


def test_settings_and_modules_of_format_1_load_and_give_their_results(versioned):
    assert versioned("settings") == make_versioned_pickles.settings()
    results = {name: result(module) for name, module in versioned("modules").items()}
    torch.testing.assert_close(results, versioned("results"))


def test_sources_of_format_1_load_and_work_and_pickle_again(versioned):
    pytest.importorskip("lmdb")
    ant, bee = ("ant/a.png", 0), ("bee/b.png", 1)
    expected = {
        "listed folder": [ant, bee],
        "files": [("photos/ant/a.png", 1)],
        "lmdb": [("00000000", 3)],
        "folder": [ant, bee],
        "memory": [("m", 5)],
        "blend": [("m", 5), ("t", 9)],
        "described": [("t", 9)],
        "subset": [bee],
        "weighted": [ant, ant],
        "repeated": [("t", 9)],
    }
    for name, source in versioned("sources").items():
        again = pickle.loads(pickle.dumps(source))
        for each in source, again:
            data = gpuaug.Dataset(each, 1, device="cpu")
            found = [(batch.sample_keys[0], batch.labels.item()) for batch in data]
            assert sorted(found) == expected[name], name


def test_a_new_pickle_names_no_module_that_may_move():
    everything = [*make_versioned_pickles.settings().values(), gpuaug.Batch(a=1)]
    assert named_modules(everything) == {"gpuaug.pickling"}
    assert pickle.loads(pickle.dumps(everything)) == everything


def test_the_source_of_every_public_name_can_be_inspected():
    for name in set(gpuaug.__all__) - {"recipes"}:
        assert f" {name}" in inspect.getsource(getattr(gpuaug, name))


def test_modules_survive_torch_save_and_copying():
    for name, module in modules().items():
        file = io.BytesIO()
        torch.save(module, file)
        assert_released_result(name, torch.load(io.BytesIO(file.getvalue()), weights_only=False))
        assert_released_result(name, copy.deepcopy(module))


def test_an_augment_from_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gpuaug.augment, "_PICKLE_VERSION", 3)
        saved = pickle.dumps(gpuaug.Augment([], layout="list"))
    with pytest.raises(gpuaug.Error, match=r"format 3.*Update gpuaug"):
        pickle.loads(saved)
