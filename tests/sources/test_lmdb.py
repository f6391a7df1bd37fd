import os
import pickle
import sys
from fractions import Fraction

import lmdb
import numpy as np
import pytest
import torch
from torchvision.transforms.functional import to_tensor

import gpuaug
from tests.support.shards import encode, keys, load, picture, samples

NO_IMAGE = {"image": False, "transform": None}
COUNT = 11
KEYS = [f"{n:08d}" for n in range(COUNT)]


def as_yogadl(path, records, **entries):
    """`entries` replace stored values. None leaves one out."""
    values = {f"{n:08d}": pickle.dumps(record, -1) for n, record in enumerate(records)}
    values["__keys__"] = pickle.dumps([key.encode() for key in values], -1)
    values |= {"__shapes__": pickle.dumps(()), "__types__": pickle.dumps("int64")} | entries
    with lmdb.open(str(path), subdir=False) as env, env.begin(write=True) as transaction:
        for key, value in values.items():
            if value is not None:
                transaction.put(key.encode(), value)
    return path


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    path = tmp_path_factory.mktemp("lmdb") / "cache.mdb"
    return gpuaug.Lmdb(as_yogadl(path, map(np.int64, range(COUNT))))


def yogadl_order(seed, epoch):
    shuffled = list(KEYS)
    np.random.RandomState(seed + epoch).shuffle(shuffled)
    return shuffled


def stream(source, seed, **settings):
    def shuffle(epoch, count):
        return np.random.RandomState(seed + epoch).permutation(count)

    return gpuaug.Dataset(source, image=False, fields="0", shuffle=shuffle, **settings)


@pytest.mark.parametrize("seed", [0, 777, 2**31])
@pytest.mark.parametrize("offset", [0, 1, COUNT - 1, COUNT, 3 * COUNT + 5])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_yogadls_order_holds_for_any_seed_epoch_and_offset(counting, seed, offset, batch_size):
    data = stream(counting, seed, batch_size=batch_size, start_offset=offset)
    first, skipped = divmod(offset, COUNT)
    for epoch in range(first, first + 3):
        found = [f"{value:08d}" for batch in data for value in batch.fields["0"]]
        assert found == yogadl_order(seed, epoch)[skipped if epoch == first else 0 :]


@pytest.mark.parametrize("world", [2, 3, 4])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("taken", [0, 1, 7], ids="{} on each rank".format)
def test_the_ranks_parts_interleave_into_the_whole(counting, world, drop_last, taken):
    settings = {"batch_size": 1, "world_size": world, "drop_last": drop_last}
    ranks = [
        stream(counting, 5, rank=rank, start_offset=taken * world, **settings)
        for rank in range(world)
    ]
    kept = COUNT - COUNT % world * drop_last
    first, skipped = divmod(taken * world, kept)
    for epoch in first, first + 1:
        steps = zip(*map(list, ranks), strict=True)
        found = keys(batch for step in steps for batch in step if batch.valid[0])
        assert found == yogadl_order(5, epoch)[skipped if epoch == first else 0 : kept]


def test_keys_and_lookup(counting):
    assert (len(counting), counting.keys(), list(counting)) == (COUNT, KEYS, KEYS)
    assert (counting["00000003"], counting[b"00000010"]) == (3, 10)
    assert (counting.shapes, counting.types) == ((), "int64")
    assert "00000011" not in counting
    with pytest.raises(KeyError):
        counting["__keys__"]


def test_a_file_can_be_open_twice_and_in_a_copy(counting):
    assert gpuaug.Lmdb(str(counting))["00000002"] == 2
    assert keys(pickle.loads(pickle.dumps(load(counting, **NO_IMAGE)))) == KEYS


def test_tensorflows_shapes_and_types_load_without_it(tmp_path):
    module = b"ctensorflow.python.framework."
    side = module + b"tensor_shape\nDimension\n(%btR"
    shape = module + b"tensor_shape\nTensorShape\n(%btR"
    shapes = b"(%b%bt." % (shape % b"(%b%bl" % (side % b"N", side % b"K\x03"), shape % b"N")
    types = b"(" + module + b"dtypes\nas_dtype\n(Vuint8\ntRt."
    source = gpuaug.Lmdb(as_yogadl(tmp_path / "a", [1], __shapes__=shapes, __types__=types))
    assert (source.shapes, source.types) == (((None, 3), None), ("uint8",))

    source = gpuaug.Lmdb(as_yogadl(tmp_path / "b", [1], __types__=module + b"ragged\nSpec\n."))
    assert source["00000000"] == 1
    with pytest.raises(gpuaug.DataError, match=r"'__types__' holds a tensorflow.*Spec"):
        _ = source.types


def test_a_pickle_runs_only_if_the_caller_opts_in(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = as_yogadl(tmp_path / "a", [0, Maker(), 2])
    with pytest.raises(gpuaug.DataError, match=r"'00000001' holds .*mkdir.*allow_pickle=True"):
        samples(gpuaug.Lmdb(path), **NO_IMAGE)
    assert len(samples(gpuaug.Lmdb(path), on_error="skip", **NO_IMAGE)) == 2
    with pytest.raises(gpuaug.DataError, match="mkdir"):
        gpuaug.Lmdb(as_yogadl(tmp_path / "b", [0], __keys__=pickle.dumps(Maker())))
    assert not (tmp_path / "ran").exists()
    assert gpuaug.Lmdb(path, allow_pickle=True)["00000001"] is None
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(("value", "complaint"), [(None, "not in the file"), (b"\x80", "unpickl")])
def test_a_missing_or_damaged_record_is_a_bad_sample(tmp_path, value, complaint):
    source = gpuaug.Lmdb(as_yogadl(tmp_path / "a", range(3), **{"00000001": value}))
    with pytest.raises(gpuaug.DataError, match=f"'00000001' .*{complaint}"):
        samples(source, **NO_IMAGE)


def test_what_is_no_whole_file_is_refused(tmp_path, monkeypatch):
    whole = as_yogadl(tmp_path / "whole", [bytes(50_000)] * 4).read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text").write_bytes(b"hello" * 9999)
    (tmp_path / "empty").touch()
    as_yogadl(tmp_path / "unfinished", [1], __keys__=None)
    complaints = {"cut": "ends after", "text": "as an LMDB", "empty": "as an LMDB"}
    for name, complaint in (complaints | {"unfinished": "__keys__", "none": "No such"}).items():
        with pytest.raises(gpuaug.SettingsError, match=complaint):
            gpuaug.Lmdb(tmp_path / name)
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(gpuaug.SettingsError, match="pip install lmdb"):
        gpuaug.Lmdb(tmp_path / "whole")


def test_written_images_load_as_batches(tmp_path):
    array = np.array(picture(0))
    forms = picture(0), array, torch.from_numpy(array).permute(2, 0, 1), encode(picture(0), "PNG")
    records = ({"image": form, "label": torch.tensor(n)} for n, form in enumerate(forms))
    (batch,) = load(gpuaug.Lmdb.write(tmp_path / "new" / "a.mdb", records), transform=[])
    torch.testing.assert_close(batch.images, to_tensor(picture(0)).expand(4, -1, -1, -1))
    assert batch.labels.tolist() == [0, 1, 2, 3]
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.mdb"]


def test_an_image_that_an_array_would_spoil_is_not_written(tmp_path):
    turned = picture(0)
    turned.getexif()[0x0112] = 6
    for image, complaint in (turned, "EXIF orientation"), (picture(0).convert("I"), "8 bits"):
        with pytest.raises(gpuaug.SettingsError, match=f"{complaint}.*its file's bytes"):
            gpuaug.Lmdb.write(tmp_path / "a.mdb", [image])


def test_a_written_file_is_laid_out_as_yogadls_however_it_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuaug.sources.lmdb.file._FIRST_MAP_BYTES", 1 << 16)
    monkeypatch.setattr("gpuaug.sources.lmdb.file._COMMIT_BYTES", 1 << 16)
    records = [(bytes([n]) * 30_000, n) for n in range(COUNT)]
    gpuaug.Lmdb.write(tmp_path / "a", iter(records), shapes=((), ()), types=("string", "int64"))
    with lmdb.open(str(tmp_path / "a"), subdir=False) as env, env.begin() as transaction:
        stored = {key.decode(): pickle.loads(value) for key, value in transaction.cursor()}
    assert stored == dict(zip(KEYS, records, strict=True)) | {
        "__keys__": [key.encode() for key in KEYS],
        "__shapes__": ((), ()),
        "__types__": ("string", "int64"),
    }


def test_writing_overwrites_nothing_and_leaves_nothing_half_done(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(ZeroDivisionError):
        gpuaug.Lmdb.write(path, (1 / n for n in (1, 0)))
    with pytest.raises(gpuaug.SettingsError, match=r"Record 1 holds a fractions\.Fraction"):
        gpuaug.Lmdb.write(path, [1, Fraction(1, 3)])
    assert not list(tmp_path.iterdir())
    gpuaug.Lmdb.write(path, [Fraction(1, 3)], allow_pickle=True)
    with pytest.raises(gpuaug.SettingsError, match="exists"):
        gpuaug.Lmdb.write(path, [1])
    with pytest.raises(gpuaug.Error, match="Cannot make the folder"):
        gpuaug.Lmdb.write(path / "below", [1])
    assert gpuaug.Lmdb(path, allow_pickle=True)["00000000"] == Fraction(1, 3)


def test_a_state_from_another_file_of_the_same_length_is_refused(counting, tmp_path):
    other = gpuaug.Lmdb.write(tmp_path / "a", "abcdefghijk")
    with pytest.raises(gpuaug.SettingsError, match="digest"):
        load(other, **NO_IMAGE).load_state_dict(load(counting, **NO_IMAGE).state_dict())


def test_a_record_that_is_too_large_is_a_bad_sample(tmp_path):
    source = gpuaug.Lmdb.write(tmp_path / "a", [b"", bytes(200), *[b""] * 30])
    with pytest.raises(gpuaug.DataError, match=r"'00000001' .* over the limit of 100\. Raise"):
        samples(source, max_member_bytes=100, **NO_IMAGE)
    assert len(samples(source, **NO_IMAGE)) == 32


def test_a_plain_path_says_how_to_open_it(tmp_path):
    path = as_yogadl(tmp_path / "data.mdb", [1])
    for given in path, tmp_path:
        with pytest.raises(gpuaug.Error, match=r"an LMDB .* gpuaug\.Lmdb\(path\)"):
            samples(given)
