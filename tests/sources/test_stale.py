"""Shards that were written again at the same size, under an index of what they were before."""

import os
import tarfile
from dataclasses import replace

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.sources.shards import index
from gpuaug.sources.shards import tar as scanning
from tests.support.paths import FIXTURES
from tests.support.references import assert_same
from tests.support.server import Server
from tests.support.shards import encode, load, picture, samples, tar, write
from tests.support.texts import texts

COUNT = 100  # So that the spot checks at the start miss the second sample.
JPEGS = [encode(picture(n, 16, 16)) for n in range(3)]
LONG = "long_" * 30


def members(prefix="", label=b"1", image=JPEGS[1], key="001"):
    """The arguments after `prefix` are the second sample's."""
    for n in range(COUNT):
        name, cls, jpg = (key, label, image) if n == 1 else (f"{n:03d}", b"%d" % n, JPEGS[n % 3])
        yield f"{prefix}{name}.cls", cls
        yield f"{prefix}{name}.jpg", jpg


def labels(data):
    return [label for batch in data for label in batch.labels.tolist()]


def stale(folder, kind, before, after):
    """A shard that holds `after`, with an index of `before`."""
    assert len(before) == len(after)
    folder.mkdir(exist_ok=True)
    path = write(folder / "shards.tar", before)
    if kind == "dali":
        with tarfile.open(path) as archive:
            lines = [f"{m.name[-3:]} {m.offset_data} {m.size} {m.name}\n" for m in archive]
        write(folder / "shards.idx", f"v1.2 {len(lines)}\n{''.join(lines)}".encode())
    elif kind == "manifest":
        assert main(["index", str(path), "--workers", "1"]) == 0
    else:
        len(load(path, cache_dir=folder / "cache"))
    write(path, after)
    if kind == "cache":  # As on a file system whose dates do not move.
        (stored,) = folder.glob("cache/indexes/*.index")
        old, status = index.load(stored), path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        with stored.open("wb") as file:
            replace(old, summary=replace(old.summary, stamp=stamp)).save(file)
    return path


@pytest.mark.parametrize("kind", ["manifest", "dali"])
@pytest.mark.parametrize(
    "settings", [{}, {"fields": "cls"}, {"image": False, "transform": None}], ids=str
)
@pytest.mark.parametrize(
    "change",
    [{"label": b"917"}, {"image": JPEGS[1] + b"\0"}],
    ids=["label", "longer"],
)
def test_other_sizes_give_the_batches_of_a_fresh_index(tmp_path, kind, settings, change):
    after = tar(members(**change))
    path = stale(tmp_path / "data", kind, tar(members()), after)
    found = list(load(path, 50, **settings))
    assert found[0].labels[1] == int(change.get("label", 1))
    assert_same(found, list(load(write(tmp_path / "fresh.tar", after), 50, **settings)))


@pytest.mark.parametrize("kind", ["manifest", "dali"])
def test_a_remote_shard_gives_its_new_label(tmp_path, caplog, kind):
    stale(tmp_path / "data", kind, tar(members()), tar(members(label=b"917")))
    with Server(tmp_path) as server:
        assert samples(f"{server.url}/data/shards.tar", batch_size=50)[1] == ("001", 917)
    assert "a scan is used instead" in caplog.text


@pytest.mark.parametrize("kind", ["manifest", "dali", "cache"])
@pytest.mark.parametrize(
    ("prefix", "format"),
    [
        ("", tarfile.GNU_FORMAT),
        (LONG, tarfile.GNU_FORMAT),
        ("猫/", tarfile.PAX_FORMAT),
        ("folder/" * 15, tarfile.USTAR_FORMAT),
    ],
    ids=["short", "long", "pax", "prefix"],
)
def test_another_key_is_an_error_even_when_skipping(tmp_path, kind, prefix, format):
    if kind == "cache" and prefix == LONG:
        prefix = "long_" * 19  # A cached index knows as much of a name as its header holds.
    before, after = (tar(members(prefix, key=key), format) for key in ("001", "one"))
    path = stale(tmp_path, kind, before, after)
    with pytest.raises(gpuaug.Error, match=r"the shard (is not as|changed)"):
        samples(path, batch_size=50, on_error="skip", cache_dir=tmp_path / "cache")


@pytest.mark.parametrize("prefix", ["", LONG], ids=["short", "long"])
def test_a_remote_sample_in_another_folder_is_an_error(tmp_path, prefix):
    before, after = (tar(members(prefix, key=key)) for key in ("cat/1", "dog/1"))
    stale(tmp_path / "data", "manifest", before, after)
    with Server(tmp_path) as server, pytest.raises(gpuaug.Error, match="gpuaug index again"):
        samples(f"{server.url}/data/shards.tar", batch_size=50, on_error="skip")


@pytest.mark.parametrize("fields", [(), "cls"])
def test_a_shorter_image_is_read_at_its_new_size(tmp_path, fields):
    before = tar(members(image=JPEGS[1] + b"\0"))
    path = stale(tmp_path / "data", "manifest", before, tar(members(image=JPEGS[0])))
    batch = next(iter(load(path, 3, fields=fields)))
    assert batch.images[1].equal(batch.images[0])


def test_a_store_gives_the_new_member(tmp_path):
    aux = stale(tmp_path / "aux", "manifest", tar(members()), tar(members(label=b"917")))
    path = write(tmp_path / "a.tar", tar([("001.txt", b"")]))
    source = gpuaug.Part(path, aux={"labels": [aux]})
    (batch,) = texts(source, 1, lambda sample, context: context.aux("labels")["001.cls"])
    assert batch.samples == [917]


def test_indexing_again_ends_the_warning(tmp_path, caplog):
    path = stale(tmp_path, "dali", tar(members()), tar(members(label=b"917")))
    assert main(["index", str(path), "--workers", "1"]) == 0
    assert samples(path, batch_size=50, cache_dir=tmp_path / "other")[1] == ("001", 917)
    assert not caplog.text


def linked(target):
    link = tarfile.TarInfo("link.cls")
    link.type, link.linkname = tarfile.SYMTYPE, target
    return tar([*members(), link, ("link.jpg", JPEGS[0])])


def test_a_link_that_leads_elsewhere_now_is_followed_after_one_scan(tmp_path, monkeypatch):
    path = stale(tmp_path, "manifest", linked("003.cls"), linked("007.cls"))
    assert samples(path, batch_size=50)[-1] == ("link", 7)
    monkeypatch.delattr(scanning, "list_tar")
    assert samples(path, batch_size=50)[-1] == ("link", 7)


@pytest.mark.parametrize("prefix", ["./", "/", "A.b/", "folder/" * 15])
def test_names_that_a_header_holds_need_no_scan(tmp_path, monkeypatch, prefix):
    data = tar([(f"{prefix}Key.JPG", JPEGS[0]), (f"{prefix}Key.cls", b"5")], tarfile.USTAR_FORMAT)
    path = stale(tmp_path, "manifest", data, data)
    monkeypatch.delattr(scanning, "list_tar")
    assert samples(path, cache_dir=tmp_path / "other") == [(f"{prefix.lstrip('./')}Key", 5)]


def test_version_1_signatures_still_match(tmp_path):
    stored = index.load(FIXTURES / "index-signatures-v1.zip")
    with write(tmp_path / "a.tar", tar([(LONG + ".cls", b"5")])).open("rb") as file:
        assert stored.signature_bytes and stored.signed(file) is stored


def test_a_shard_that_is_rewritten_in_mid_epoch_is_an_error(tmp_path):
    path = write(tmp_path / "a.tar", tar(members()))
    batches = iter(load(path, 4, prefetch=1, on_error="skip"))
    next(batches)
    with path.open("r+b") as file:
        file.write(tar((name, b"123" if name == "099.cls" else data) for name, data in members()))
    with pytest.raises(gpuaug.Error, match="changed while it was in use"):
        list(batches)


@pytest.mark.parametrize("remote", [False, True])
def test_a_replacement_with_the_same_keys_and_sizes(tmp_path, remote):
    path = write(tmp_path / "a.tar", tar(members()))
    os.utime(path, (0, 0))
    with Server(tmp_path) as server:
        source = f"{server.url}/a.tar" if remote else path
        plain, keeping = load(source, 50), load(source, 50, decoded_cache_size="1 MB")
        assert labels(plain) == labels(keeping) == list(range(COUNT))
        write(path, tar(members(label=b"7")))
        assert labels(plain)[:3] == [0, 7, 2]
        with pytest.raises(gpuaug.Error, match="old images with its new labels"):
            list(keeping)


@pytest.mark.parametrize("name", ["a.idx", "a.tar.idx", "a_stats.json"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_huge_sidecar_is_passed_over(tmp_path, caplog, name, remote):
    path = write(tmp_path / "a.tar", tar(members()))
    os.truncate(write(tmp_path / name, b""), 17 << 20)
    with Server(tmp_path) as server:
        assert len(load(f"{server.url}/a.tar" if remote else path, 1)) == COUNT
        assert server.sent < 1 << 20
    assert f"{name} is over the limit" in caplog.text


def test_a_manifest_with_a_huge_table_is_refused(tmp_path):
    with (path := tmp_path / "a.gpuaug").open("wb") as file:
        file.write(b"gpuaug manifest\n")
        file.seek(3 << 30)
        file.write((3 << 30).to_bytes(12, "little"))
    with pytest.raises(gpuaug.SettingsError, match="over the limit of 128 MiB"):
        load(path)


def test_a_server_without_versions_gives_no_wrong_label_after_eviction(tmp_path):
    def epoch():
        return labels(load(f"{server.url}/a.tar", image=False, transform=None, cache_dir=cache))

    cache = tmp_path / "cache"
    write(tmp_path / "a.tar", tar(members()))
    with Server(tmp_path) as server:
        server.versions = False
        assert epoch()[1] == 1
        write(tmp_path / "a.tar", tar(members(label=b"917")))
        for piece in cache.rglob("*.piece"):
            piece.unlink()
        assert epoch()[1] == 917


def evict(cache):
    pieces = list(cache.rglob("*.piece"))
    assert pieces
    for piece in pieces:
        piece.unlink()


@pytest.mark.parametrize("settings", [{}, {"image": False, "transform": None}], ids=str)
def test_a_scanned_remote_shard_that_keeps_its_etag_gives_no_wrong_label(tmp_path, settings):
    def read():
        return labels(load(f"{server.url}/a.tar", 50, cache_dir=tmp_path / "cache", **settings))

    path = write(tmp_path / "a.tar", tar(members()))
    dates = path.stat().st_atime_ns, path.stat().st_mtime_ns
    with Server(tmp_path) as server:
        assert read()[1] == 1
        evict(tmp_path / "cache")
        os.utime(write(path, tar(members(label=b"917"))), ns=dates)
        with pytest.raises(gpuaug.Error, match="Make a new Dataset"):
            read()
        assert read()[1] == 917


def test_a_remote_scan_without_signatures_needs_no_download(tmp_path):
    def read():
        return labels(load(f"{server.url}/a.tar", 50, cache_dir=tmp_path / "cache"))

    size = write(tmp_path / "a.tar", tar(members(LONG))).stat().st_size
    with Server(tmp_path) as server:
        read()
        (stored,) = tmp_path.rglob("scanned.index")
        unsigned = replace(index.load(stored), signature_bytes=b"")
        with stored.open("wb") as file:
            unsigned.save(file)
        server.reset()
        assert read() == list(range(COUNT))
        assert server.sent < size / 10
    assert index.load(stored).signature_bytes


def test_a_neighbours_name_does_not_vouch_for_a_header():
    both = [tarfile.TarInfo(name).tobuf(tarfile.GNU_FORMAT) for name in ("é1.cls", "é2.cls")]
    assert scanning.announces(b"".join(both), "é2.cls", 0)
    assert not scanning.announces(b"".join(both), "é1.cls", 0)
