"""What the tools that people use write, and what failed downloads leave."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from PIL import Image

import gpuaug
from tests.support.references import levels
from tests.support.shards import encode, load, numbered, photo_members, samples, tar, write

PLAIN = tar(photo_members(range(4)))
LONG = "long_" * 30


@pytest.fixture
def read(tmp_path):
    return lambda data, **settings: samples(write(tmp_path / "shard.tar", data), **settings)


def run_tar(tool, *arguments):
    if not shutil.which(tool) or ("--zstd" in arguments and not shutil.which("zstd")):
        pytest.skip(f"{tool} or its compressor is not installed")
    return subprocess.check_output([tool, "-cf", "-", *map(str, arguments)])


@pytest.mark.parametrize(
    "command",
    [
        *(f"tar --format={name}" for name in ("gnu", "oldgnu", "posix", "ustar", "v7")),
        *(f"bsdtar --format={name}" for name in ("paxr", "pax", "gnutar", "ustar")),
        *(f"{tool} {flag}" for tool in ("tar", "bsdtar") for flag in ("-z", "-j", "-J", "--zstd")),
        "tar --label=backup",
        "tar --blocking-factor=2048",
        "tar --blocking-factor=1",
    ],
)
def test_a_folder_packed_by_a_real_tool(tmp_path, read, command):
    folder = tmp_path / "files" / "v1.0"
    folder.mkdir(parents=True)
    for name, data in [*photo_members(range(4)), ("README.md", b"Hello"), (".DS_Store", b"")]:
        write(folder / name, data)
    os.link(folder / "0001.jpg", folder / "hard.jpg")
    (folder / "soft.jpg").symlink_to("../v1.0/0002.jpg")
    path = write(tmp_path / "a", run_tar(*command.split(), "-C", folder.parent, "."))

    (batch,) = load(path, 8, label=lambda sample: sample.get("cls"))
    found = dict(
        zip((key.removeprefix("v1.0/") for key in batch.sample_keys), range(8), strict=False)
    )
    assert sorted(found) == ["0000", "0001", "0002", "0003", "hard", "soft"]
    assert [batch.labels[found[f"{n:04d}"]] for n in range(4)] == [0, 1, 2, 3]
    assert batch.images[found["hard"]].equal(batch.images[found["0001"]])
    assert batch.images[found["soft"]].equal(batch.images[found["0002"]])


@pytest.mark.parametrize("command", ["tar -S --format=gnu", "tar -S --format=posix", "bsdtar"])
def test_a_sparse_file(tmp_path, command):
    pixels = np.zeros((300, 200, 3), np.uint8)
    pixels[:5], pixels[150, 7], pixels[-5:] = 9, 200, 77
    data = encode(Image.fromarray(pixels), "BMP")
    with (tmp_path / "a.bmp").open("wb") as file:
        for at in range(0, len(data), 4096):
            if any(data[at : at + 4096]):
                file.seek(at)
                file.write(data[at : at + 4096])
    packed = run_tar(*command.split(), "-C", tmp_path, "a.bmp")
    if len(packed) > len(data):
        pytest.skip("this file system has no holes")
    (batch,) = load(write(tmp_path / "a.tar", packed), transform=[])
    assert np.array_equal(levels(batch.images[0]).round(), pixels)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(
    "prefix", [LONG, "猫 と 犬/", "caf\udce9/"], ids=["long", "utf-8", "latin-1"]
)
def test_long_and_foreign_names(read, format, prefix):
    data = tar([(prefix + name, data) for name, data in photo_members(range(2))], format)
    assert read(data) == [(prefix + "0000", 0), (prefix + "0001", 1)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_joined_archives_keep_samples_with_the_same_keys_apart(read, compress):
    joined = b"".join(map(compress, [PLAIN, tar([]), tar(photo_members(range(2, 6)))]))
    assert read(joined) == numbered([0, 1, 2, 3, 2, 3, 4, 5])


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_streams_longer_than_a_chunk(read, compress):
    bulk = np.random.default_rng(0).bytes(1_200_000) + bytes(3_000_000)
    data = compress(tar([*photo_members([0]), ("0000.bin", bulk), *photo_members([1])]))
    assert read(data + bytes(2_000_000) + data) == numbered([0, 1, 0, 1])


def test_images_and_labels_from_two_joined_archives_meet(read):
    members = list(photo_members(range(4)))
    assert read(tar(members[1::2]) + tar(members[::2])) == numbered(range(4))
    parts = [("0.jpg", members[1][1])] * 2 + [("0.cls", b"1"), ("0.cls", b"2")]
    assert read(b"".join(tar([part]) for part in parts)) == [("0", 1), ("0", 2)]


def test_a_cut_among_scattered_members_delivers_no_sample_without_its_label(read):
    members = list(photo_members(range(4)))
    data = tar(members[1::2] + members[::2])
    assert read(data[: data.index(b"0002.cls")], on_error="skip") == numbered(range(2))


def test_an_incremental_archive(tmp_path, read):
    for name, data in photo_members([0]):
        os.utime(write(tmp_path / name, data), (len(data), 0))
    assert read(run_tar("tar", "-G", "-C", tmp_path, "0000.cls", "0000.jpg")) == numbered([0])


def test_a_thousand_numbered_images_make_a_short_message(read):
    with pytest.raises(gpuaug.DataError, match="996 more") as caught:
        read(tar((f"cat.{n}.jpg", b"") for n in range(1000)))
    assert "image=" not in str(caught.value)


def test_members_in_any_order_meet(read):
    members = list(photo_members(range(4)))
    assert sorted(read(tar(members[i] for i in (1, 4, 2, 3, 7, 0, 5, 6)))) == numbered(range(4))


def test_litter_is_skipped_and_other_files_are_logged(read, caplog):
    caplog.set_level("INFO", "gpuaug")
    litter = ["._0000.jpg", "__MACOSX/0000.jpg", "Thumbs.db"]
    others = ["README.txt", "LICENSE.txt", "train.csv", "val.csv", "NOTES"]
    assert read(tar([*((name, b"x") for name in litter + others), *photo_members([0])])) == [
        ("0000", 0)
    ]
    assert "belong to no sample: 5" in caplog.text


def test_a_label_without_its_image_is_an_error(read):
    with pytest.raises(gpuaug.DataError, match="'lone' has no image"):
        read(tar([*photo_members([0]), ("lone.cls", b"1")]))


def test_a_key_used_twice_is_an_error(read):
    with pytest.raises(gpuaug.DataError, match=r"'0000' has more than one \.jpg"):
        read(tar(photo_members([0, 1, 0])))


@pytest.mark.parametrize("target", ["/etc/hostname", "../outside.jpg", "loop.jpg"])
def test_a_link_that_leaves_the_shard_is_not_followed(read, target):
    link = tarfile.TarInfo("loop.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, target
    with pytest.raises(gpuaug.DataError, match="link to outside the shard"):
        read(tar([link]))


@pytest.mark.parametrize("prefix", ["", LONG], ids=["short", "long"])
def test_a_cut_anywhere_is_reported_and_never_misread(read, prefix):
    data = tar([(prefix + name, data) for name, data in photo_members(range(4))])
    right = [(prefix + key, label) for key, label in numbered(range(4))]
    end = -(-len(data.rstrip(b"\0")) // 512) * 512
    for cut in [*range(512, end + 512, 256), *range(300, end, 701)]:
        with pytest.raises(gpuaug.DataError, match=r"shard.tar: the shard is cut short"):
            read(data[:cut])
        if cut > end // 2:
            kept = read(data[:cut], on_error="skip")
            assert kept == right[: len(kept)]
            assert len(kept) >= 4 * cut // (end + 512) - 1


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_cut_or_damaged_compressed_shard_is_reported(read, compress):
    data = compress(PLAIN)
    for broken in data[:-2], data[: len(data) // 2]:
        with pytest.raises(gpuaug.DataError, match="cut short"):
            read(broken)
    with pytest.raises(gpuaug.DataError, match="cannot be decompressed"):
        read(data[:999] + bytes([data[999] ^ 1]) + data[1000:])


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is an empty file"),
        (b"<!DOCTYPE html>" + b" " * 2000, "not a tar archive: it begins with b'<!DOCTYPE"),
        (gzip.compress(b"a,b\n1,2\n"), "not a tar archive"),
        (PLAIN[:1030] + b"x" + PLAIN[1031:], "no valid tar header at byte 1,024"),
        (PLAIN + b"?" + PLAIN[1:], "no valid tar header"),
        (bz2.compress(PLAIN) + b"?" + bz2.compress(PLAIN)[1:], "after its compressed data"),
        (PLAIN[:2560] + bytes(3_000_000), "last .* bytes are zeros"),
        (tar([]), "no samples"),
    ],
    ids=["empty", "html", "gzip", "header", "second", "packed second", "zeros", "no members"],
)
def test_what_is_no_whole_tar_is_named(read, data, complaint):
    with pytest.raises(gpuaug.Error, match=f"shard.tar: .*{complaint}"):
        read(data)


def test_a_huge_member_or_header_is_refused_before_it_is_read(tmp_path, read):
    for type_, complaint in (tarfile.REGTYPE, "over the limit"), (tarfile.XHDTYPE, "damaged"):
        info = tarfile.TarInfo("a.jpg")
        info.size, info.type = 100 << 30, type_
        path = write(tmp_path / "huge.tar", info.tobuf(tarfile.GNU_FORMAT))
        os.truncate(path, info.size + 2048)  # A hole, which takes no room.
        with pytest.raises(gpuaug.DataError, match=complaint):
            samples(path)
    with pytest.raises(gpuaug.DataError, match=r"over the limit of 100\. Raise max_member_bytes"):
        read(PLAIN, max_member_bytes=100)
