"""A Dataset with a layout gives each image its own size, whatever befalls its batch."""

import math
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import DataError, Padded, Patches, SettingsError
from gpuaug.pipeline import laid_out_rows
from tests.support.jpegs import scan_start
from tests.support.references import assert_same
from tests.support.server import Server
from tests.support.shards import encode, keys, load, picture, rgb, tar, write

SIZES = [(16, 24), (32, 8), (8, 8), (24, 40), (40, 16), (16, 16), (8, 32), (24, 24), (32, 16)]
FILES = [encode(picture(n, *size), "PNG" if n == 2 else "JPEG") for n, size in enumerate(SIZES)]
TINY = encode(picture(9, 8, 12), quality=30)  # For the interpreter, which is slow.
LAYOUTS = ["list", Padded(multiple=16, center=True), Patches(4, length=60), Patches(4, merge=2)]
RANDOM = [
    gpuaug.RandomHorizontalFlip(),
    gpuaug.ColorJitter(0.4),
    gpuaug.Normalize(),
    gpuaug.RandomErasing(),
]


def shard(folder, files=FILES, name="a.tar"):
    members = [((f"{n}.cls", b"%d" % n), (f"{n}.jpg", file)) for n, file in enumerate(files)]
    return write(folder / name, tar(member for pair in members for member in pair))


def levels(source, layout, batch_size=4, **settings):
    """A Dataset that leaves the photos as they are."""
    plain = {"transform": [], "dtype": torch.uint8}
    return load(source, batch_size, layout=layout, **plain | settings)


def pillows(file):
    return torch.from_numpy(np.array(rgb(file))).permute(2, 0, 1)


def with_hole(file):
    """A JPEG whose header is whole, and that the device would be offered."""
    return file[: scan_start(file) + 2] + file[-6:]


def replaced(files, **by_number):
    return [by_number.get(f"_{n}", file) for n, file in enumerate(files)]


def test_a_list_holds_each_photo_at_its_size_in_one_allocation(tmp_path):
    batches = list(levels(shard(tmp_path), "list"))
    assert_same([image for batch in batches for image in batch.images], list(map(pillows, FILES)))
    assert [tuple(size) for batch in batches for size in batch.sizes.tolist()] == SIZES
    assert len({image.untyped_storage().data_ptr() for image in batches[0].images}) == 1


def test_a_letterbox_has_its_mask_and_its_matrices_at_the_images_corner(tmp_path):
    (batch,) = levels(shard(tmp_path), Padded((41, 48), fill=114, center=True), 9)
    for row, (height, width) in enumerate(SIZES):
        top, left = (41 - height) // 2, (48 - width) // 2
        expected = Image.new("RGB", (48, 41), (114, 114, 114))
        expected.paste(rgb(FILES[row]), (left, top))
        assert np.array_equal(batch.images[row].permute(1, 2, 0), expected)
        mask = batch.pixel_mask[row]
        assert mask[top : top + height, left : left + width].all() and mask.sum() == height * width
        assert batch.matrices[row].tolist() == [[1, 0, left], [0, 1, top]]


@pytest.mark.parametrize("length", [None, 60])
def test_a_patchs_coordinates_say_where_in_its_photo_it_lies(tmp_path, length):
    (batch,) = levels(shard(tmp_path), Patches(4, length=length, merge=2), 9)
    patches, coords = batch.images, batch.patch_coords
    counts = [height * width // 16 for height, width in SIZES]
    if length:
        assert batch.patch_mask.tolist() == [[i < n for i in range(length)] for n in counts]
        assert not coords[~batch.patch_mask].any() and not patches[~batch.patch_mask].any()
        patches, coords = patches[batch.patch_mask], coords[batch.patch_mask]
    for file, own, places in zip(FILES, patches.split(counts), coords.split(counts), strict=True):
        cut = pillows(file).unfold(1, 4, 4).unfold(2, 4, 4).permute(1, 2, 0, 3, 4)
        assert torch.equal(own, cut[places[:, 0], places[:, 1]].flatten(1))
        assert places[:4].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert batch.image_counts.tolist() == [1] * 9


@pytest.mark.parametrize("on_host", [[], [gpuaug.PerImage(np.copy, moves_pixels=False)]], ids=len)
def test_crop_offsets_find_the_crop_in_the_resized_and_flipped_photo(tmp_path, on_host):
    resized = [gpuaug.Resize(12)]
    steps = [*resized, gpuaug.RandomHorizontalFlip(), *on_host, gpuaug.RandomCrop(8)]
    (wholes,) = levels(shard(tmp_path), "list", 9, transform=resized)
    output = "images", "crop_offsets", "flipped"
    (crops,) = levels(shard(tmp_path), None, 9, transform=steps, output=output)
    assert 0 < crops[2].sum() < 9
    for whole, crop, (top, left), flipped in zip(wholes.images, *crops, strict=True):
        whole = whole.flip(-1) if flipped else whole
        assert (whole[:, top : top + 8, left : left + 8].int() - crop).abs().max() <= 1


def test_equal_photos_get_the_draws_that_they_get_without_a_layout(tmp_path):
    source = shard(tmp_path, [FILES[0]] * 5)
    steps = [gpuaug.RandomRotation(30), *RANDOM]
    (plain,) = load(source, 5, transform=steps)
    (padded,) = load(source, 5, transform=steps, layout=Padded())
    assert_same(dict(plain), {name: padded[name] for name in plain})


def test_photos_of_different_sizes_need_a_layout(tmp_path):
    with pytest.raises(DataError, match='layout="list"'):
        list(levels(shard(tmp_path), None))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_batch_is_the_same_whenever_its_bad_samples_show(tmp_path, layout):
    """Sample 1's first substitute is 5, which is bad too."""
    late = replaced(FILES, _1=with_hole(FILES[1]), _5=FILES[5][:-30], _6=b"<html>")
    early = replaced(FILES, _1=b"<html>", _5=b"<html>", _6=b"<html>")
    found = []
    for files in early, late:
        told = []
        settings = {"on_error": lambda error, told=told: told.append(error.key) or True}
        source = shard(tmp_path, files, f"{len(found)}.tar")
        data = load(source, transform=RANDOM, layout=layout, filler="ignore", threads=3, **settings)
        found.append(list(data))
        assert told == ["1", "5", "6"]
    assert_same(*found)
    assert found[1][0].labels.tolist() == [0, -100, 2, 3]


def test_a_filler_that_proves_bad_is_replaced_and_not_raised(tmp_path):
    found = []
    for bad in b"<html>", with_hole(FILES[0]):
        source = shard(tmp_path, [bad, *FILES[1:3]], f"{len(found)}.tar")
        found.append(list(levels(source, Padded(), 2, rank=1, world_size=2)))
    assert_same(*found)
    assert found[1][0].valid.tolist() == [True, False]


def test_a_sample_that_proves_bad_is_raised_by_name(tmp_path):
    source = shard(tmp_path, replaced(FILES, _5=with_hole(FILES[5]), _6=with_hole(FILES[6])))
    batches = iter(levels(source, "list", threads=4))
    next(batches)
    with pytest.raises(DataError, match="sample '5' is a"):
        next(batches)


def test_data_that_is_all_damaged_ends_in_an_error(tmp_path):
    with pytest.raises(gpuaug.Error, match="None of 3 samples tried can be read"):
        list(levels(shard(tmp_path, [with_hole(FILES[0])] * 3), "list", on_error="skip"))


def cook(sample, context):
    return {"jpg": sample["jpg"], "cls": int(context.rng.integers(100))}


def pairs(samples):
    return [[place] for place in range(len(samples))]


COMPANY = {
    "plain": {},
    "views": {"transform": gpuaug.Views([gpuaug.Resize(8), *RANDOM], [gpuaug.CenterCrop(6)])},
    "host": {"transform": [gpuaug.PerImage(np.flipud), gpuaug.Resize(12), *RANDOM]},
    "scaled": {"transform": [gpuaug.Resize(4)], "decode": "scaled"},
    "cache": {"decoded_cache_size": 5000},
    "cookers": {"cookers": [gpuaug.Cooker(cook)], "provenance": True},
    "packing": {"packing": gpuaug.Packing(4, pairs, min), "cookers": [gpuaug.Cooker(cook)]},
    "ranks": {"rank": 1, "world_size": 2, "filler": "ignore", "shuffle": True},
}


@pytest.mark.parametrize("company", COMPANY)
def test_rows_that_cannot_be_held_are_loaded_again_alike(tmp_path, monkeypatch, company):
    source = shard(tmp_path, replaced(FILES, _1=with_hole(FILES[1])))
    settings = {"transform": RANDOM, "layout": Padded(), "on_error": "skip"} | COMPANY[company]
    if company == "packing":
        settings["steps_per_epoch"] = 2
    held = list(load(source, **settings))
    monkeypatch.setattr(laid_out_rows, "HELD_BYTES", 0)
    assert_same(held, list(load(source, **settings)))
    assert sum(int(batch.valid.sum()) for batch in held) >= 3


@pytest.mark.slow
def test_a_remote_shard_gives_the_batches_of_a_local_one(tmp_path):
    source = shard(tmp_path, replaced(FILES, _1=with_hole(FILES[1]), _6=b"<html>"))
    settings = {"on_error": "skip", "threads": 2, "cache_dir": tmp_path / "cache"}
    with Server(tmp_path) as server:
        remote = list(levels(f"{server.url}/{source.name}", Padded(), **settings))
    assert_same(remote, list(levels(source, Padded(), **settings)))
    assert sum(int(batch.valid.sum()) for batch in remote) == 7


def test_a_function_with_draws_of_its_own_cannot_change_a_size_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(laid_out_rows, "HELD_BYTES", 0)
    heights = iter(range(1, 9))
    steps = [gpuaug.PerImage(lambda image: image.resize((8, next(heights))))]
    with pytest.raises(DataError, match="another size when it is loaded again"):
        list(levels(shard(tmp_path, FILES[:1]), "list", transform=steps))


def test_a_copy_and_a_state_go_on_alike_and_a_new_transform_is_followed(tmp_path):
    settings = {"transform": RANDOM, "layout": Padded(), "shuffle": True, "seed": 1}
    whole = list(load(shard(tmp_path), 2, **settings))
    data = load(shard(tmp_path), 2, **settings)
    batches = iter(data)
    next(batches), next(batches)
    for resumed in pickle.loads(pickle.dumps(data)), load(shard(tmp_path), 2, **settings):
        resumed.load_state_dict(data.state_dict())
        assert_same(list(resumed), whole[2:])
    data.transform = [gpuaug.Resize(5)]
    assert {size for batch in data for size in batch.sizes.amin(1).tolist()} == {5}


def test_later_batches_are_decoded_while_the_loop_is_away(tmp_path):
    with levels(shard(tmp_path), "list", 2, prefetch=3, threads=2) as data:
        batches = iter(data)
        next(batches)
        jobs = list(data._pipeline._jobs)
        deadline = time.monotonic() + 20
        while any(job._pending for job in jobs) and time.monotonic() < deadline:
            time.sleep(0.002)
        assert [job._pending for job in jobs] == [0, 0, 0]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]


@pytest.mark.parametrize("layout", [None, "list"])
def test_closing_from_another_thread_ends_the_wait_for_a_batch(tmp_path, layout):
    begun, closing, raised = threading.Event(), threading.Event(), []

    def hold_up(image):
        begun.set()
        closing.wait(20)
        return image

    def train():
        try:
            next(iter(data))
        except gpuaug.Error as error:
            raised.append(str(error))

    steps = [gpuaug.PerImage(hold_up), gpuaug.Resize((8, 8))]
    data = levels(shard(tmp_path), layout, transform=steps, threads=1, prefetch=1)
    loop = threading.Thread(target=train, daemon=True)
    loop.start()
    assert begun.wait(20)
    data._pipeline._pass.on_interrupt(closing.set)
    data.close()
    loop.join(20)
    assert raised == ["The Dataset was closed while this batch was awaited."]


@pytest.mark.kernel
@pytest.mark.slow
def test_the_device_gives_the_hosts_batches_with_damaged_samples(tmp_path, on_kernel):
    source = shard(tmp_path, [with_hole(FILES[1]), TINY, FILES[2], TINY, FILES[2]])
    settings = {"on_error": "skip", "steps_per_epoch": 1}
    on_device = {"decode_on": "device", "slot_bytes": 2000, **on_kernel}
    data = levels(source, Padded(), 2, **on_device, **settings)
    assert_same(list(data), list(levels(source, Padded(), 2, **settings)))
    assert data.stats()["device_decodes"] == data.stats()["handed_back"] == 1


@pytest.mark.parametrize(
    ("layout", "size", "words"),
    [
        (Patches(4, length=60), (32, 32), "64 patches, and the length of Patches is 60"),
        (Patches(4, merge=2), (16, 20), "multiples of 8"),
        (Padded(40), (8, 41), r"size \(40, 40\) cannot hold"),
        (Padded(), (8, 4000), "ratio over the limit of 200"),
    ],
    ids=str,
)
def test_an_image_that_the_layout_cannot_hold_is_a_bad_sample(tmp_path, layout, size, words):
    source = shard(tmp_path, replaced(FILES, _1=encode(picture(1, *size))))
    with pytest.raises(DataError, match=f"sample '1' .*{words}"):
        list(levels(source, layout))
    assert keys(levels(source, layout, on_error="skip"))[:4] == ["0", "5", "2", "3"]


def test_sizes_beyond_the_limits_are_refused_before_their_memory_is_taken(tmp_path):
    thin = [encode(picture(0, 2, 200)), encode(picture(0, 200, 2))]
    with pytest.raises(DataError, match="over the limit of 100,000,000"):
        list(levels(shard(tmp_path, thin), "list", transform=[gpuaug.Resize(1024)]))
    with pytest.raises(gpuaug.Error, match="'1' is 25,600 high and sample '0' is 25,600 wide"):
        list(levels(shard(tmp_path, thin, "b.tar"), Padded(), transform=[gpuaug.Resize(256)]))


@pytest.mark.slow
def test_the_first_phase_holds_no_more_than_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(laid_out_rows, "HELD_BYTES", 20 << 20)
    source = shard(tmp_path, [encode(Image.new("RGB", (1000, 1000)), "PNG")] * 64)  # 192 MB.
    data = levels(source, "list", 64, transform=[gpuaug.Resize(8)], threads=1)
    list(data)
    tracemalloc.start()
    try:
        list(data)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_clips_are_padded_frame_by_frame():
    pytest.importorskip("av")
    from gpuaug.dataset.standins import film

    clip = gpuaug.Clip(frames=2, fps=4)
    frames = [[np.array(picture(n, *size)) for n in range(2)] for size in SIZES[:2]]
    (batch,) = levels(gpuaug.InMemory([film(own, clip) for own in frames]), Padded(), clip=clip)
    assert batch.images.shape == (2, 3, 2, 32, 24) and batch.pixel_mask.shape == (2, 32, 24)
    for row, (height, width) in enumerate(SIZES[:2]):
        own = batch.images[row, :, :, :height, :width].permute(1, 2, 3, 0)
        assert np.array_equal(own, frames[row]) and batch.images[row].sum() == own.sum()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"layout": "padded"}, "layout must be"),
        ({"layout": Padded}, "layout must be"),
        ({"layout": Padded(), "masks": gpuaug.MultiBlockMask()}, "masks needs one size"),
        ({"layout": Padded(), "mix": gpuaug.Mix(10)}, "mix needs one size"),
        ({"layout": "list", "image": False, "transform": None}, "no layout"),
        ({"layout": Patches(4), "memory_format": torch.channels_last}, "memory_format"),
        ({"layout": Patches(4), "clip": gpuaug.Clip(frames=2, fps=4)}, "Clips cannot"),
        ({"layout": Padded(15)}, "Every image comes out 16 high"),
        ({"layout": Patches(5)}, "multiples of 5"),
        ({"layout": Patches(4, length=15)}, "16 patches"),
        ({"layout": Patches(14), "transform": [gpuaug.ResizeToPatches(16, 9)]}, "patch_size=14"),
        ({"layout": Patches(4, length=9), "transform": [gpuaug.ResizeToPatches(8, 9)]}, "h=36"),
        ({"layout": Patches(4, merge=2), "transform": [gpuaug.ResizeToArea(99)]}, "multiple=8"),
        ({"layout": Padded(9), "transform": [gpuaug.Resize(None, max_size=10)]}, "max_size=9"),
        ({"layout": Padded(fill=(1, 2, 3)), "transform": [gpuaug.Grayscale()]}, "one channel"),
        ({"output": "pixel_mask"}, "output"),
    ],
    ids=str,
)
def test_settings_that_cannot_go_together_fail_in_the_constructor(small, settings, words):
    with pytest.raises(SettingsError, match=words):
        load(small, **settings)


@pytest.mark.parametrize("number", [0, 10**9, 1.5, math.nan])
def test_a_layouts_own_numbers_have_limits(number):
    for kind, names in (Padded, "size multiple"), (Patches, "size length merge frames"):
        for name in names.split():
            with pytest.raises(SettingsError, match=name):
                kind(**{"size": 16, name: number})


@pytest.mark.parametrize("layout", [*LAYOUTS, Padded(64)], ids=str)
def test_a_stand_in_has_the_fields_of_the_layout(tmp_path, layout):
    targets = {"png": gpuaug.LabelMap(), "json:boxes": gpuaug.Boxes()}
    made = next(
        iter(gpuaug.SyntheticBatches(None, 4, transform=[], layout=layout, targets=targets))
    )
    real = next(iter(levels(shard(tmp_path), layout)))
    assert set(made) == {*real, "targets"}
    assert [list(own.shape) for own in made.targets["png"]] == made.sizes.tolist()
