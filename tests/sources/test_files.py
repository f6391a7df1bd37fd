"""Files: a list of paths, with labels and other columns."""

import io
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gpuaug
from gpuaug.sources.folders.base import FileRecord
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.shards import encode, keys, load, picture, samples, write
from tests.support.trees import AWKWARD, tree

PATHS = ["a.jpg", "sub/b.JPEG", "süß 猫.png"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tree(tmp_path_factory.mktemp("photos"), [*PATHS, "maps/a.png", "no-extension"])


@pytest.fixture(autouse=True)
def inside(photos, monkeypatch):
    monkeypatch.chdir(photos)


def labels_of(source):
    return [source[n][1] for n in range(len(source))]


def test_it_gives_an_image_folders_batches_without_a_record_for_any_sample(tmp_path, monkeypatch):
    root = tree(tmp_path, AWKWARD)
    folder = gpuaug.ImageFolder(root)
    settings = {"shuffle": True, "transform": gpuaug.RandomResizedCrop(16)}
    expected = list(load(folder, **settings))
    paths = [key for key, _ in samples(folder)]
    source = gpuaug.Files(paths, [path.partition("/")[0] for path in paths], root=root)
    assert (source.classes, source.class_to_idx) == (folder.classes, folder.class_to_idx)
    monkeypatch.delattr(FileRecord, "__init__")
    assert_same(list(load(source, **settings)), expected)


@pytest.mark.parametrize(
    "paths",
    [
        np.array(PATHS),
        np.array([path.encode() for path in PATHS]),
        [PATHS[0], Path(PATHS[1]), PATHS[2]],
        dict.fromkeys(PATHS).keys(),
        pd.Series(PATHS, index=[2, 0.5, 0]),
        pd.Series(PATHS, dtype="category"),
        pd.Index(PATHS),
    ],
)
def test_paths_in_any_form(paths):
    assert samples(gpuaug.Files(paths)) == [(path, -100) for path in PATHS]


def test_paths_may_be_absolute_or_lack_an_extension_and_outlast_a_chdir(photos, monkeypatch):
    paths = [str(photos / "a.jpg"), "no-extension"]
    source = gpuaug.Files(paths, [4, 5])
    monkeypatch.chdir("sub")
    assert samples(source) == list(zip(paths, [4, 5], strict=True))
    assert source[-1] == ((photos / "no-extension").read_bytes(), 5)


@pytest.mark.parametrize(
    ("given", "numbers", "classes"),
    [
        (torch.tensor([[7], [0], [-100]]), [7, 0, -100], []),
        ([np.int8(7), torch.tensor(0), 2.0], [7, 0, 2], []),
        (np.array([True, False, True]), [1, 0, 1], []),
        (pd.Series([7, 0, 2], index=[2, 1, 0], dtype="Int64"), [7, 0, 2], []),
        (pd.Series([7, 0, 2], dtype="category"), [7, 0, 2], []),
        (pd.DataFrame({"y": ["b", "a", "b"]}), [1, 0, 1], ["a", "b"]),
        (list(np.array(["dog", "Zebra", "dog"])), [1, 0, 1], ["Zebra", "dog"]),
        (pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"]), [0, 2, 0], ["lo", "mid", "hi"]),
        (["1", "0", "1"], [1, 0, 1], ["0", "1"]),
        (["10", " 9", "-1.0"], [10, 9, -1], []),
    ],
)
def test_labels_in_any_form(given, numbers, classes):
    source = gpuaug.Files(PATHS, given)
    assert (labels_of(source), source.classes) == (numbers, classes)


def test_classes_fix_the_numbers():
    assert labels_of(gpuaug.Files(PATHS, ["9", "10", "9"], classes=["10", "2", "9"])) == [2, 0, 2]
    assert gpuaug.Files(PATHS, [0, 1, -100], classes=["b", "a"]).class_to_idx == {"b": 0, "a": 1}
    assert labels_of(gpuaug.Files(PATHS, list("aAa"), classes=["a", "A"])) == [0, 1, 0]
    assert labels_of(gpuaug.Files(PATHS, [-1] * 3, classes=["a"])) == [-100] * 3


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"paths": "train.csv"}, "paths must be a list"),
        ({"paths": set(PATHS)}, "paths must be a list"),
        ({"paths": []}, "paths is empty"),
        ({"paths": pd.DataFrame({"p": PATHS, "y": 0})}, r"has \['a.jpg', 0\] at position 0"),
        ({"paths": pd.Series(["a.jpg", None], dtype="string")}, "no value at position 1.*dropna"),
        ({"paths": ["a.jpg", ""]}, "no value at position 1"),
        ({"paths": ["a.jpg", "b\0.jpg"]}, "must hold a path.* at position 1"),
        ({"paths": ["a.jpg", "s3://bucket/b.jpg"]}, "local paths.* at position 1"),
        ({"root": "sub"}, "not found, such as .*sub/a.jpg.*root="),
        ({"labels": [0, 1]}, "3 paths, but labels has 2"),
        ({"labels": [1.0, 0.5, 2.0]}, "0.5 at position 1.*columns="),
        ({"labels": np.eye(3, dtype=int)}, r"\[1, 0, 0\] at position 0.*columns="),
        ({"labels": [[0], [[1], 2], []]}, "at position 1.*columns="),
        ({"labels": [0, 2**63, 0]}, "at position 1"),
        ({"labels": pd.Series([0, None, 1])}, "no value at position 1.*-100"),
        ({"labels": pd.Series([None, "a", "b"], dtype="category")}, "no value at position 0"),
        ({"labels": ["a", "b", " "]}, "no value at position 2"),
        ({"labels": ["a", 1, "b"]}, "for all samples, or for none"),
        ({"labels": ["cat", "Cat ", "dog"]}, "'Cat ' and 'cat', which differ only in case"),
        ({"labels": ["7", "7", "unknown"]}, "numbers as text"),
        ({"labels": [0, -1, 1], "classes": ["a", "b"]}, "-1 at position 1.*-100"),
        ({"labels": ["10", "9", "?"]}, "numbers as text, beside '[?]'"),
        ({"labels": ["0,5", "1,5", "2"]}, "'0,5' at position 0.*columns="),
        ({"labels": list("abc"), "classes": ["a", "b"]}, "'c', which is not among"),
        ({"labels": [0, 1, 2], "classes": ["a", "b"]}, "has 2, but .* 0 to 1"),
        ({"classes": ["a", "a"]}, "more than once"),
        ({"classes": {"a", "b"}}, "list of names"),
        ({"paths": pd.Series(PATHS), "labels": pd.Series(0, [2, 1, 0])}, "different orders"),
        ({"columns": [1, 2, 3]}, "must map names"),
        ({"columns": {"age": [1]}}, r"columns\['age'\] has 1"),
        ({"columns": {"png": PATHS}}, "taken for the image"),
        ({"columns": {"seg.png": [None, *PATHS[1:]]}}, "no value at position 0"),
        ({"columns": {"user.name": list("xyz")}}, "without a dot"),
    ],
)
def test_wrong_arguments_are_refused(arguments, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Files(**({"paths": PATHS} | arguments))


def test_columns_come_as_fields_and_the_first_file_stays_the_image(photos):
    tags = np.eye(3)
    columns = {
        "sepal.length": pd.Series([0.5, 1.5, 2.5], index=[9, 8, 7]),
        "tags": tags,
        "boxes": [[], [[1, 2, 3, 4]], []],
        "caption": ["a.jpg", "two", None],
        "seg.png": [Path("maps/a.png")] * 3,
        "age": [30, 40, 50],
    }
    source = gpuaug.Files(PATHS, columns=columns)
    tags[:] = 7
    for _ in range(2):
        (batch,) = load(source, 3, fields=list(columns), label="age")
        assert np.array_equal(batch.fields["tags"], np.eye(3))
        batch.fields["tags"][0][:] = 7
    for name in "sepal.length", "boxes", "caption":
        assert batch.fields[name] == list(columns[name])
    assert batch.fields["seg.png"] == [(photos / "maps/a.png").read_bytes()] * 3
    assert batch.labels.tolist() == [30, 40, 50]
    assert torch.equal(batch.images, next(iter(load(gpuaug.Files(PATHS), 3))).images)


def test_a_missing_file_is_a_bad_sample_when_it_is_due():
    source = gpuaug.Files(["a.jpg", "gone.jpg"], [0, 1])
    with pytest.raises(gpuaug.DataError, match=r"sample 'gone\.jpg' cannot be read"):
        samples(source)
    assert samples(source, on_error="skip") == [("a.jpg", 0)]
    source = gpuaug.Files(PATHS[:2], columns={"seg.png": ["maps/a.png", "maps/b.png"]})
    assert len(samples(source)) == 2
    with pytest.raises(gpuaug.DataError, match=r"b\.JPEG' has its \.seg\.png at 'maps/b\.png'"):
        samples(source, fields="seg.png")


def test_a_broken_image_in_a_column_is_named(tmp_path):
    source = gpuaug.Files(["a.jpg"], columns={"edges.png": [write(tmp_path / "b.png", b"broken")]})
    with pytest.raises(gpuaug.DataError, match=r"has its \.edges\.png at .*b\.png', which is not"):
        samples(source, image="edges.png")


@pytest.mark.parametrize("as_items", [False, True])
def test_a_field_is_found_without_a_search_through_all_columns(as_items):
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    row = {f"tag{n}": n for n in range(300)}
    source = [row] if as_items else gpuaug.Files(["a.jpg"], columns={k: [row[k]] for k in row})
    (batch,) = gpuaug.Dataset(source, 1, image=False, label=None, fields=list(map(Name, row)))
    assert batch.fields["tag299"] == [299]
    assert Name.comparisons < 30 * len(row)


def test_a_state_survives_a_move_and_is_refused_for_another_list(photos, tmp_path):
    data = load(gpuaug.Files(PATHS, [0, 1, 2]), 1)
    next(iter(data))
    state = data.state_dict()
    moved = load(gpuaug.Files(PATHS, [0, 1, 2], root=shutil.copytree(photos, tmp_path / "b")), 1)
    moved.load_state_dict(state)
    assert keys(moved) == PATHS[1:]
    for other in gpuaug.Files(PATHS[::-1], [0, 1, 2]), gpuaug.Files(PATHS, [0, 1, 1]):
        with pytest.raises(gpuaug.Error, match="state"):
            load(other, 1).load_state_dict(state)


def test_two_lists_of_one_folder_both_keep_their_seek_indexes(tmp_path):
    for n in range(3):
        write(tmp_path / f"{n}.jpg", encode(picture(n, 200, 300), quality=95))
    settings = {"transform": gpuaug.CenterCrop(40), "cache_dir": tmp_path / "cache"}
    for names in ["0.jpg", "1.jpg"], ["2.jpg"]:
        source = gpuaug.Files(names, root=tmp_path)
        data = load(source, len(names), **settings)
        assert_same(list(data), list(load(source, len(names), seek_index=False, **settings)))
        assert data.stats()["seek_decodes"] == len(names)
    assert len(list(tmp_path.glob("cache/seek/*"))) == 2


def test_torchs_subset_keeps_the_keys():
    subset = torch.utils.data.Subset(gpuaug.Files(PATHS, [4, 5, 6]), [2, 0])
    assert samples(subset) == [(PATHS[2], 6), (PATHS[0], 4)]


def test_videos_are_read_with_a_clip(tmp_path):
    from tests.support.videos import video

    data = video(count=4)
    clip = gpuaug.Clip(2, 30, start="center")
    source = gpuaug.Files([write(tmp_path / "a.MP4", data)], columns={"flow.mp4": ["a.jpg"]})
    (batch,) = load(source, 1, clip=clip)
    assert torch.equal(batch.images, next(iter(load(gpuaug.InMemory([data]), 1, clip=clip))).images)


def test_a_long_list_is_compact_and_its_files_are_not_needed():
    count = 70_000  # More than one chunk.
    paths = ["a.jpg", *(f"{n:07d}.jpg" for n in range(1, count))]
    labels = np.arange(count)
    tracemalloc.start()
    source = gpuaug.Files(paths, labels)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 32 * count
    record = source.read(count - 1)
    assert (record.key, record["cls"]) == ("0069999.jpg", b"69999")


def test_a_pickle_names_no_internals_and_version_1_loads():
    class Public(pickle.Unpickler):
        def find_class(self, module, name):
            assert module == "gpuaug.pickling" or module.startswith("numpy")
            return super().find_class(module, name)

    columns = {"age": pd.Series([1.5, 2, 3]), "seg.png": ["maps/a.png"] * 3}
    source = gpuaug.Files(pd.Series(PATHS), pd.Series(list("bab")), columns=columns)
    again = Public(io.BytesIO(pickle.dumps(source))).load()
    assert_same(*(list(load(one, fields=list(columns))) for one in (source, again)))

    old = pickle.loads((FIXTURES / "files-pickle-1.bin").read_bytes())
    assert (old.classes, old.scan()) == (["a", "b"], source.scan())
    record = old.read(2)
    assert (record.key, record["cls"], record["age"]) == (PATHS[2], b"1", 3)
    assert "seg.png" in record
