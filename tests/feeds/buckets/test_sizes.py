"""Sizes from headers, the cache and manifests, for every kind of source, and bad samples."""

import errno
import io
import json
import os
import shutil
import struct
import threading
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import gpuaug
from gpuaug import Bucketed, DataError, Subset
from gpuaug.cli import main
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.buckets import headers
from gpuaug.sources.photo_sizes import Choice, PhotoSizes
from tests.support.buckets import BUCKETS, dataset, nearest, photos, shaped_shards, shapes
from tests.support.server import Server
from tests.support.shards import encode, picture, tar, write

COUNT = 30
SIZES = shapes(COUNT)
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def reads(monkeypatch):
    """The keys of the samples whose headers have been read."""
    keys = []
    measure = headers.measure

    def counting(record, *others):
        keys.append(record.key)
        measure(record, *others)

    monkeypatch.setattr(headers, "measure", counting)
    return keys


def sizes_of(source, count=COUNT, **settings):
    data = dataset(Bucketed(source, BUCKETS), **{"label": None} | settings)
    return data._feed.photo_sizes(range(count)).tolist()


def folder_of(root, images):
    root.mkdir()
    return [write(root / f"{n:03d}.jpg", image) for n, image in enumerate(images)]


def made(kind, folder):
    images = photos(SIZES)
    if kind == "shards":
        return shaped_shards(folder, SIZES, 3)
    if kind == "lmdb":
        gpuaug.Lmdb.write(folder / "all.mdb", [(image, 0) for image in images])
        return gpuaug.Lmdb(folder / "all.mdb")
    if kind == "memory":
        return gpuaug.InMemory([np.zeros((*size, 3), np.uint8) for size in SIZES])
    if kind == "map-style":
        return [(Image.open(io.BytesIO(image)), 0) for image in images]
    paths = folder_of(folder / "photos", images)
    if kind == "files":
        return gpuaug.Files(paths)
    tree = gpuaug.ImageFolder(folder / "photos")
    return tree if kind == "folder" else torch.utils.data.Subset(tree, range(COUNT))


@pytest.mark.parametrize(
    "kind", ["shards", "folder", "files", "torch subset", "lmdb", "memory", "map-style"]
)
def test_every_source_gives_batches_in_their_buckets_and_files_are_read_once(kind, tmp_path, reads):
    source = made(kind, tmp_path)
    delivered = []
    for batch in dataset(Bucketed(source, BUCKETS), 8):
        own = batch.original_sizes.tolist()
        assert {nearest(size) for size in own} == {batch.images.shape[2:]}
        delivered += own
    assert sorted(delivered) == sorted(SIZES.tolist()) and len(reads) == COUNT
    assert sizes_of(source) == SIZES.tolist()
    assert len(reads) == COUNT * (2 if kind in ("memory", "map-style") else 1)


def turned(format, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(0, 20, 44), format, exif=exif, **options)


@pytest.mark.parametrize("exif", [None, False])
def test_sizes_are_upright_as_exif_says_in_every_format(tmp_path, exif):
    images = [turned(f, n) for f in ("JPEG", "PNG", "WEBP", "TIFF") for n in (1, 3, 6)]
    images += [turned("JPEG", 8, icc_profile=bytes(n), progressive=True) for n in (9000, 200_000)]
    images += [encode(picture(0, 20, 44), format) for format in ("PNG", "BMP", "GIF")]
    upright = [list(ImageOps.exif_transpose(Image.open(io.BytesIO(i))).size[::-1]) for i in images]
    wanted = [[20, 44]] * len(images) if exif is False else upright
    shard = write(tmp_path / "a.tar", tar((f"{n}.jpg", image) for n, image in enumerate(images)))
    opened = gpuaug.InMemory([Image.open(io.BytesIO(image)) for image in images])
    assert sizes_of(shard, len(images)) == upright  # What this keeps serves either setting.
    for source in shard, opened:
        assert sizes_of(source, len(images), exif=exif) == wanted
    batches = dataset(Bucketed(shard, BUCKETS), 32, exif=exif, label=None)
    assert sorted(size for b in batches for size in b.original_sizes.tolist()) == sorted(wanted)


def test_the_cache_is_stale_when_a_file_changes_even_within_its_size(tmp_path, reads):
    flat, upright = turned("JPEG", 1), turned("JPEG", 6)
    assert len(flat) == len(upright)
    (path,) = folder_of(tmp_path / "photos", [flat])
    shard = write(tmp_path / "a.tar", tar([("0.jpg", flat)]))
    folder = gpuaug.ImageFolder(path.parent)
    assert sizes_of(folder, 1) == sizes_of(shard, 1) == [[20, 44]]
    for file, content in (path, upright), (shard, tar([("0.jpg", upright)])):
        write(file, content)
        os.utime(file, ns=(1, 1))
    assert sizes_of(folder, 1) == sizes_of(shard, 1) == [[44, 20]]


def test_the_cache_knows_which_member_it_measured_and_survives_damage(tmp_path, reads):
    members = [("0.jpg", encode(picture(0, 20, 44))), ("0.png", encode(picture(0, 9, 8), "PNG"))]
    shard = write(tmp_path / "a.tar", tar(members))
    cache = tmp_path / "cache"
    for image, size in ("jpg", [20, 44]), ("png;jpg", [9, 8]), ("png", [9, 8]):
        assert sizes_of(shard, 1, image=image, cache_dir=cache) == [size]
    assert len(reads) == 2
    (kept,) = cache.glob("sizes/*.sizes")
    kept.write_bytes(kept.read_bytes()[:-3])
    assert sizes_of(shard, 1, image="png", cache_dir=cache) == [[9, 8]] and len(reads) == 3


def test_only_a_subsets_headers_are_read(tmp_path, reads):
    shards = shaped_shards(tmp_path, SIZES, 3)
    assert len(dataset(Bucketed(Subset(shards, [27, 3, 4]), BUCKETS), 1)) == 3
    assert len(dataset(Bucketed(gpuaug.Part(shards, subset=(4, 13)), BUCKETS), 1)) == 9
    assert sorted(map(int, reads)) == [*range(3, 13), 27]
    assert sizes_of(shards) == SIZES.tolist() and len(reads) == COUNT


@pytest.mark.slow
def test_ranks_that_share_a_cache_share_the_work(tmp_path, reads):
    shards = shaped_shards(tmp_path, SIZES, 10)
    ranks = [dataset(Bucketed(shards, BUCKETS), rank=n, world_size=3) for n in range(3)]
    threads = [threading.Thread(target=len, args=(data,)) for data in ranks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ranks[0].state_dict() == ranks[1].state_dict() == ranks[2].state_dict()
    assert len(reads) == COUNT


def test_an_unreadable_header_is_a_bad_sample_that_can_be_skipped(tmp_path):
    images = photos(SIZES)
    images[4] = b"<html>"
    source = Bucketed(gpuaug.Files(folder_of(tmp_path / "photos", images)), BUCKETS)
    with pytest.raises(DataError, match=r"004.jpg.* is not an image"):
        list(dataset(source))
    data = dataset(source, on_error="skip")
    batches = list(data)
    assert sum(int(batch.valid.sum()) for batch in batches) == COUNT - 1
    assert data.stats()["skipped"] == 1
    for batch in batches:
        assert {nearest(size) for size in batch.original_sizes} == {batch.images.shape[2:]}
        assert len(set(batch.sample_keys)) == len(batch.sample_keys)


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), TimeoutError()])
def test_a_passing_failure_does_not_give_one_rank_other_sizes(error):
    errors = [error]

    class Flaky(list):
        def __getitem__(self, number):
            if number == 7 and errors:
                raise errors.pop()
            return super().__getitem__(number)

    source = Flaky((image, 0) for image in photos(SIZES))
    with pytest.raises(gpuaug.Error, match="must find the same sizes"):
        sizes_of(source, on_error="skip")
    assert sizes_of(source) == SIZES.tolist()


def test_a_bad_sample_that_is_alone_in_its_bucket_can_be_skipped():
    images = photos(np.array([(30, 30)] * 3))
    source = Bucketed(gpuaug.InMemory(images), BUCKETS, [(30, 30), (30, 30), (10, 60)])
    batches = dataset(source, on_error="skip")
    assert {b.images.shape[2:]: b.valid.tolist() for b in batches} == {
        (24, 24): [True, True],
        (8, 48): [False],
    }


def test_sizes_with_the_width_first_are_refused_with_each_remedy():
    source = Bucketed(gpuaug.InMemory(photos(SIZES)), BUCKETS, SIZES[:, ::-1])
    with pytest.raises(DataError, match=r"height first.*index --sizes again"):
        list(dataset(source))


def test_fillers_come_from_the_batchs_bucket(tmp_path):
    source = Bucketed(shaped_shards(tmp_path, SIZES), BUCKETS)
    ranks = [list(dataset(source, 3, rank=rank, world_size=3)) for rank in range(3)]
    batches = [batch for own in ranks for batch in own]
    assert all(len({b.images.shape for b in step}) == 1 for step in zip(*ranks, strict=True))
    assert sorted(n for b in batches for n in b.labels[b.valid].tolist()) == list(range(COUNT))
    assert not all(batch.valid.all() for batch in batches)
    assert all(
        {nearest(size) for size in b.original_sizes} == {b.images.shape[2:]} for b in batches
    )


def test_a_wrong_image_setting_fails_before_all_is_read(tmp_path, reads):
    with pytest.raises(gpuaug.Error, match=r"No size can be read.*webp"):
        sizes_of(shaped_shards(tmp_path, SIZES), image="webp")
    assert len(reads) < COUNT


def test_survey_takes_the_sizes_from_img2datasets_json(tmp_path):
    members = []
    for n, (image, (height, width)) in enumerate(zip(photos(SIZES), SIZES.tolist(), strict=True)):
        about = json.dumps({"width": width, "height": height}).encode()
        members += (f"{n}.jpg", image), (f"{n}.json", about)
    shard = write(tmp_path / "a.tar", tar(members))
    sizes = gpuaug.survey(shard, lambda sample: (sample["json"]["height"], sample["json"]["width"]))
    source = Bucketed(shard, BUCKETS, sizes)
    assert sum(len(batch.images) for batch in dataset(source, label=None)) == COUNT
    assert len(gpuaug.survey(source, len)) == COUNT


@pytest.mark.slow
def test_remote_headers_are_read_once_and_again_when_a_shard_is_replaced(tmp_path, reads):
    shaped_shards(tmp_path, SIZES, 3)
    with Server(tmp_path) as server:
        url = f"{server.url}/train-{{0000..0002}}.tar"
        assert sizes_of(url) == sizes_of(url) == SIZES.tolist() and len(reads) == COUNT
        shaped_shards(tmp_path, SIZES[::-1], 3)
        assert sizes_of(url) == SIZES[::-1].tolist()


def test_a_stored_manifest_gives_its_sizes(tmp_path, reads):
    shard = shutil.copy(FIXTURES / "shard.tar.gz", tmp_path)
    count = len(gpuaug.survey(shard, len))
    listed = shutil.copy(FIXTURES / "manifest-sizes-v1.gpuaug", tmp_path)
    found = sizes_of(listed, count)
    assert not reads
    Path(listed).unlink()
    assert found == sizes_of(shard, count) and reads


def test_senseless_sizes_in_a_manifest_are_passed_over(tmp_path):
    shard = shutil.copy(FIXTURES / "shard.tar.gz", tmp_path)
    count = len(gpuaug.survey(shard, len))
    wanted = sizes_of(shard, count)
    stored = (FIXTURES / "manifest-sizes-v1.gpuaug").read_bytes()
    length, _ = struct.unpack("<QI", stored[-12:])
    body, columns = stored[: -12 - length], json.loads(stored[-12 - length : -12])
    nameless = PhotoSizes(np.ones((3, count), "<u4"), {Choice((), True, 0)}).dump()
    start, end = len(body), len(body) + len(nameless)
    listed = tmp_path / "named.gpuaug"
    for bounds in [start, end], [start], [end, start], [0, 10**16], [0.5, 1.5], "ab", 7:
        table = json.dumps(columns | {"photo_sizes": bounds}).encode()
        write(listed, body + nameless + table + struct.pack("<QI", len(table), zlib.crc32(table)))
        assert sizes_of(listed, count) == wanted


@pytest.mark.slow
def test_index_puts_the_sizes_in_the_manifest(tmp_path, capsys, reads):
    shards = shaped_shards(tmp_path, SIZES, 3)
    assert main(["index", "--sizes", str(tmp_path)]) == 0
    assert "and the sizes of 30" in capsys.readouterr().out
    assert sizes_of(shards) == sizes_of(tmp_path / "train.gpuaug") == SIZES.tolist()
    with Server(tmp_path) as server:
        assert sizes_of(f"{server.url}/train.gpuaug") == SIZES.tolist()
    assert not reads

    write(shards[0], tar([("a.jpg", b"<html>"), ("b.jpg", encode(picture(0, 7, 9)))]))
    assert sizes_of(shards, 2) == [[0, 0], [7, 9]]
    assert main(["index", "--sizes", str(tmp_path)]) == 1
    assert "sample 'a' is not an image" in capsys.readouterr().err
    assert main(["index", "--sizes", "--on-error", "skip", str(tmp_path)]) == 0
    assert "22 samples in 3 shards, and the sizes of 21" in capsys.readouterr().out


@pytest.mark.slow
def test_inspect_counts_the_samples_of_each_bucket(tmp_path, capsys):
    shaped_shards(tmp_path, SIZES, 3)

    def inspect(*options):
        assert main(["inspect", str(tmp_path), *options]) == 0
        return capsys.readouterr().out

    def counts(*options):
        found = json.loads(inspect("--json", *options))["buckets"]["counts"]
        return +Counter({(b["height"], b["width"]): b["samples"] for b in found})

    named = [f"{height}x{width}" for height, width in BUCKETS]
    assert counts("--samples", "2", "--buckets", *named) == Counter(map(nearest, SIZES))
    assert counts() == Counter(nearest(size, gpuaug.aspect_buckets(1024)) for size in SIZES)
    small = gpuaug.aspect_buckets(32, step=8, min_side=16, max_side=64)
    options = "--buckets", "32", "--bucket-sides", "8", "16", "64"
    assert counts(*options) == Counter(nearest(size, small) for size in SIZES)
    assert f"32x32 {counts(*options)[32, 32]} " in " ".join(inspect(*options).split())
    assert main(["inspect", str(tmp_path), "--buckets", "32"]) == 1
    assert "--bucket-sides" in capsys.readouterr().err


@pytest.mark.slow
def test_videos_are_bucketed_too():
    pytest.importorskip("av")
    from tests.support.videos import video, with_matrix

    wide = video(count=4, height=32, width=64)
    source = Bucketed(gpuaug.InMemory([wide, with_matrix(wide, 0, 1, -1, 0)]), BUCKETS)
    for exif, wanted in (
        (None, {(1, 3, 2, 16, 32), (1, 3, 2, 32, 16)}),
        (False, {(2, 3, 2, 16, 32)}),
    ):
        batches = dataset(source, clip=gpuaug.Clip(2, 30), exif=exif)
        assert {batch.images.shape for batch in batches} == wanted


@pytest.mark.slow
def test_a_field_map_and_exclusions_decide_what_is_measured(tmp_path):
    members = []
    for n, image in enumerate(photos(SIZES[:6])):
        members += (f"{n}.jpg", encode(picture(0, 5, 5))), (f"{n}.large.jpg", image)
    shard = write(tmp_path / "a.tar", tar(members))
    assert main(["index", "--sizes", "--image", "jpg", str(shard)]) == 0
    mapped = ShardSet("mapped", [shard], excluded={0: {"2"}}, fields={"image": [["large.jpg"]]})
    assert sizes_of(gpuaug.Blend([mapped]), 5) == SIZES[[0, 1, 3, 4, 5]].tolist()
    assert sizes_of(shard, 6, image="jpg") == [[5, 5]] * 6
    assert sizes_of(shard, 6, image="large.jpg") == SIZES[:6].tolist()


@pytest.mark.slow
def test_the_kernels_give_the_cpus_batches_and_skip_the_same_sample(tmp_path, on_kernel):
    images = [*photos(SIZES[:5]), turned("JPEG", 6), b"<html>"]
    source = Bucketed(gpuaug.Files(folder_of(tmp_path / "photos", images)), BUCKETS)
    wanted = list(dataset(source, on_error="skip"))
    found = list(dataset(source, on_error="skip", **on_kernel))
    for ours, cpus in zip(found, wanted, strict=True):
        assert (ours.sample_keys, ours.valid.tolist()) == (cpus.sample_keys, cpus.valid.tolist())
        # The CPU equals Pillow, and the kernel is held to 1.25 levels of that.
        torch.testing.assert_close(ours.images.cpu(), cpus.images, rtol=0, atol=1.25 / 255)
