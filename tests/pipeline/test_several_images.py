"""With Patches, a sample has any number of images."""

import tracemalloc

import pytest
import torch

import gpuaug
from gpuaug import DataError, Patches, SettingsError
from gpuaug.pipeline import laid_out_rows, reading
from tests.pipeline.test_layouts import FILES, RANDOM, SIZES, TINY, levels, pillows, with_hole
from tests.support.references import assert_same
from tests.support.shards import rgb, tar, write

PATCHES = Patches(4)
# Each sample's members, and which of FILES they hold.
SAMPLES = [{"10.jpg": 3, "2.jpg": 2, "0.jpg": 1}, {}, {"jpg": 0}, {"0.jpg": 4, "1.jpg": 5}]
IN_ORDER = [1, 2, 3, 0, 4, 5]


def conversations(folder, samples=SAMPLES, files=FILES, name="talk.tar"):
    members = []
    for key, sample in enumerate(samples):
        members.append((f"{key}.txt", b"text %d" % key))
        members += [(f"{key}.{member}", files[n]) for member, n in sample.items()]
    return write(folder / name, tar(members))


def several(source, batch_size=4, **settings):
    usual = {"image": "*.jpg", "label": None, "fields": "txt"}
    return levels(source, settings.pop("layout", PATCHES), batch_size, **usual | settings)


def patches_of(numbers):
    cuts = [pillows(FILES[n]).unfold(1, 4, 4).unfold(2, 4, 4) for n in numbers]
    return torch.cat([cut.permute(1, 2, 3, 4, 0).reshape(-1, 48) for cut in cuts])


@pytest.mark.parametrize("image", ["*.jpg", "*", "*.png;*.jpg", ["0.jpg", "*.jpg"]], ids=str)
def test_a_samples_images_come_in_their_natural_order(tmp_path, image):
    (batch,) = several(conversations(tmp_path), image=image)
    assert batch.image_counts.tolist() == [3, 0, 1, 2]
    assert torch.equal(batch.images, patches_of(IN_ORDER))
    assert batch.sizes.tolist() == batch.original_sizes.tolist() == [[*SIZES[n]] for n in IN_ORDER]
    assert len(batch.matrices) == 6 and len(batch.labels) == len(batch.fields["txt"]) == 4


def test_a_list_names_the_images_in_its_own_order(tmp_path):
    source = conversations(tmp_path, [{"a.jpg": 0, "b.jpg": 1}, {"a.jpg": 3}])
    (batch,) = several(source, image=["b.jpg", "a.jpg"])
    assert torch.equal(batch.images, patches_of([1, 0, 3]))
    with pytest.raises(DataError, match=r"'c\.jpg' would leave out: \.b\.jpg"):
        list(several(source, image=["a.jpg", "c.jpg"]))


def test_a_pattern_may_not_leave_out_one_of_the_numbered_images(tmp_path):
    source = conversations(tmp_path, [{"0.jpg": 0, "1.png": 2, "2.jpg": 1}])
    with pytest.raises(DataError, match=r"would leave out: \.1\.png"):
        list(several(source))
    (batch,) = several(source, image="*.jpg;*.png")
    assert torch.equal(batch.images, patches_of([0, 2, 1]))
    masked = conversations(tmp_path, [{"0.jpg": 0, "0.png": 2, "mask.png": 2}], name="m.tar")
    assert [batch.image_counts.tolist() for batch in several(masked)] == [[1]]


@pytest.mark.parametrize(
    "photo", [FILES[0], rgb(FILES[0]), {"bytes": FILES[0], "path": None}], ids=type
)
def test_a_wrong_column_is_not_taken_for_a_sample_without_images(photo):
    rows = [{"photos": [photo], "txt": "a"}]
    for image in "*", ["images"]:
        with pytest.raises(DataError, match=r"would leave out: \.photos"):
            list(several(rows, image=image))
    assert torch.equal(next(iter(several(rows, image=["photos"]))).images, patches_of([0]))


@pytest.mark.parametrize("image", [["img", "img2"], "im*", "*"], ids=str)
def test_an_items_second_name_for_its_image_is_no_second_image(image):
    (batch,) = several([{"img": FILES[0], "txt": "a"}], image=image)
    assert torch.equal(batch.images, patches_of([0]))


def test_unnamed_images_come_with_the_advice_to_take_all(tmp_path):
    with pytest.raises(DataError, match=r'take all with image="\*"'):
        list(several(conversations(tmp_path), image=None))


@pytest.mark.parametrize("image", [["images"], "*"], ids=str)
def test_a_member_may_hold_a_list_of_images(image):
    lists = [[FILES[0], rgb(FILES[1])], [], None, [{"bytes": FILES[3]}]]
    (batch,) = several([{"images": own, "txt": "a"} for own in lists], image=image)
    assert batch.image_counts.tolist() == [2, 0, 0, 1]
    assert torch.equal(batch.images, patches_of([0, 1, 3]))


@pytest.mark.parametrize("length", [None, 60])
def test_a_batch_may_have_no_image_at_all(tmp_path, place, length):
    settings = {"transform": RANDOM, "dtype": torch.float32, **place}
    (batch,) = several(
        conversations(tmp_path, [{}, {}]), layout=Patches(4, length=length), **settings
    )
    assert batch.images.shape == ((0, 60, 48) if length else (0, 48))
    assert batch.image_counts.tolist() == [0, 0] and batch.sizes.shape == (0, 2)


def test_each_image_has_its_own_draws_whatever_its_batch(tmp_path):
    source = conversations(tmp_path, [{f"{n}.jpg": 0 for n in range(3)}] * 4)
    settings = {"transform": RANDOM, "dtype": torch.float32, "layout": Patches(4, length=24)}
    (whole,) = several(source, **settings)
    assert len(whole.images.unique(dim=0)) == 12 and 0 < whole.flipped.sum() < 12
    halves = [next(iter(several(source, 2, rank=r, world_size=2, **settings))) for r in range(2)]
    assert torch.equal(torch.cat([half.images for half in halves]), whole.images)


@pytest.mark.parametrize("bad", [b"<html>", with_hole(FILES[3])], ids=["early", "late"])
@pytest.mark.parametrize("held", [0, 1 << 20])
def test_one_bad_image_makes_its_sample_bad(tmp_path, monkeypatch, bad, held):
    monkeypatch.setattr(laid_out_rows, "HELD_BYTES", held)
    monkeypatch.setattr(reading, "RUN_BYTES", 1000)  # A sample then takes several runs.
    source = conversations(tmp_path, files=[*FILES[:3], bad, *FILES[4:]])
    with pytest.raises(DataError, match="sample '0'"):
        list(several(source))
    batch = next(iter(several(source, 3, on_error="skip")))
    assert batch.sample_keys == ["3", "1", "2"] and batch.valid.tolist() == [False, True, True]
    assert torch.equal(batch.images, patches_of([4, 5, 0]))


def test_one_large_file_does_not_make_memory_grow_from_epoch_to_epoch(tmp_path):
    large = TINY[:2] + (b"\xff\xfe\xff\xff" + bytes(65533)) * 16 + TINY[2:]  # 1 MB of comments.
    source = conversations(tmp_path, [{"jpg": 1}] + [{"jpg": 0}] * 15, [TINY, large])
    data = several(source, 16, shuffle=True, seed=0, threads=1)
    list(data)
    tracemalloc.start()
    try:
        for _ in range(10):
            list(data)
        assert tracemalloc.get_traced_memory()[0] < 5 * len(large)
    finally:
        tracemalloc.stop()


@pytest.mark.kernel
@pytest.mark.slow
def test_the_device_hands_back_a_sample_with_one_doubtful_image(tmp_path, on_kernel):
    samples = [{"0.jpg": 0, "1.jpg": 0}, {}, {"0.jpg": 0, "1.jpg": 1}]
    source = conversations(tmp_path, samples, [TINY, with_hole(FILES[5])])
    data = several(source, on_error="skip", decode_on="device", **on_kernel)
    assert_same(list(data), list(several(source, on_error="skip")))
    assert data.stats()["handed_back"] == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"layout": "list"}, "needs layout=gpuaug.Patches"),
        ({"decoded_cache_size": 1000}, "decoded_cache_size"),
        ({"targets": {"png": gpuaug.LabelMap()}}, "several"),
        ({"image": []}, "image must name"),
        ({"image": ["jpg", 3]}, "image must name"),
    ],
    ids=str,
)
def test_what_suits_one_image_is_refused(small, settings, words):
    with pytest.raises(SettingsError, match=words):
        several(small, **settings)
