import pytest

import gpuaug
from tests.support.shards import keys, load, photo_shard, tar, write


def texts(path, count, bad=()):
    members = []
    for n in range(count):
        members += [(f"{n}.txt", f"é{n}".encode()), (f"{n}.cls", b"x" if n in bad else b"%d" % n)]
    return write(path, tar(members))


def test_shards_of_text_give_labels_and_fields_only(tmp_path, place):
    (batch,) = gpuaug.Dataset(
        texts(tmp_path / "a.tar", 3), 4, image=False, fields="txt", shuffle=False, **place
    )
    assert set(batch) == {"labels", "fields", "sample_keys", "valid", "epoch", "step"}
    assert (batch.labels.tolist(), batch.fields) == ([0, 1, 2], {"txt": ["é0", "é1", "é2"]})
    assert batch.labels.device.type == place["device"]


def test_the_order_and_the_state_are_those_with_images(small):
    settings = {"shuffle": True, "seed": 3, "rank": 1, "world_size": 2}
    with_images = load(small, **settings)
    batches = iter(with_images)
    next(batches)
    without = gpuaug.Dataset(small, 4, image=False, **settings)
    without.load_state_dict(with_images.state_dict())
    for ours, theirs in zip(without, batches, strict=True):
        assert ours.sample_keys == theirs.sample_keys
        assert ours.labels.tolist() == theirs.labels.tolist()
        assert ours.valid.tolist() == theirs.valid.tolist()
    assert keys(without) == keys(with_images)


def test_images_are_not_looked_at(tmp_path):
    shard = photo_shard(tmp_path / "a.tar", range(3), bad=range(3))
    assert keys(gpuaug.Dataset(shard, 4, image=False, shuffle=False)) == ["0000", "0001", "0002"]


def test_a_bad_record_raises_or_is_filled_in(tmp_path):
    shard = texts(tmp_path / "a.tar", 4, bad=[1])
    settings = {"image": False, "fields": "txt", "shuffle": False}
    with pytest.raises(gpuaug.DataError, match="sample '1' has the label"):
        list(gpuaug.Dataset(shard, 4, **settings))
    data = gpuaug.Dataset(shard, 4, on_error="skip", **settings)
    (batch,) = data
    assert batch.fields["txt"] == ["é0", "é2", "é2", "é3"]
    assert batch.labels.tolist() == [0, 2, 2, 3]
    assert (batch.valid.tolist(), data.stats()["skipped"]) == ([True, False, True, True], 1)


@pytest.mark.parametrize(
    "settings",
    [{"transform": gpuaug.Resize(8)}, {"masks": gpuaug.MultiBlockMask()}, {"output": "images"}],
)
def test_settings_for_images_are_refused(small, settings):
    with pytest.raises(gpuaug.SettingsError, match="images"):
        gpuaug.Dataset(small, 4, image=False, **settings)


def test_stand_ins_have_the_same_fields(small):
    real = next(iter(gpuaug.Dataset(small, 4, image=False)))
    assert set(next(iter(gpuaug.SyntheticBatches(small, 4, image=False)))) == set(real)
