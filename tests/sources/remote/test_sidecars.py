"""Starting from DALI's and Energon's .idx and img2dataset's _stats.json, on disk and over HTTP."""

import json
import os
import struct
import tarfile
import time
from itertools import groupby

import pytest

import gpuaug
from gpuaug.sources.shards import tar
from tests.support.references import assert_same
from tests.support.remote import epoch, padded_shard
from tests.support.shards import TRAIN, load, numbered, photo_members, samples, write
from tests.support.shards import tar as archive


def grouped(path):
    with tarfile.open(path) as archive:
        return [list(group) for _, group in groupby(archive, lambda info: info.name[:4])]


def dali(path, found):
    lines = [
        " ".join(f"{info.name[5:]} {info.offset_data} {info.size} {info.name}" for info in sample)
        for sample in found
    ]
    path.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(found)}", *lines, ""]))


def energon(path, found):
    last = found[-1][-1]
    offsets = [*(s[0].offset for s in found), last.offset_data + last.size + -last.size % 512]
    write(path.with_suffix(".tar.idx"), struct.pack(f"<{len(offsets)}Q", *offsets))


def img2dataset(path, found):
    stats = {"count": len(found) + 3, "successes": len(found), "failed_to_download": 3}
    path.with_name(f"{path.stem}_stats.json").write_text(json.dumps(stats))


def describe(folder, tool):
    for path in folder.glob("*.tar"):
        tool(path, grouped(path))


@pytest.fixture(autouse=True)
def _many_shards(monkeypatch):
    """These four stand for more than are scanned regardless."""
    monkeypatch.setattr(gpuaug.sources.shards.local_place, "_MAX_CHECKED", 3)


@pytest.fixture(params=["disk", "http"])
def source(request, folder, server):
    return server.shards if request.param == "http" else folder


@pytest.mark.parametrize("tool", [dali, energon, img2dataset])
def test_a_job_starts_unscanned_with_the_same_batches(
    folder, server, source, tmp_path, monkeypatch, tool
):
    expected = epoch(folder, cache_dir=tmp_path / "other")
    describe(folder, tool)
    with monkeypatch.context() as patch:
        patch.delattr(tar, "list_tar")
        assert len(load(source, 8)) == 6
        assert server.sent < 20_000
        if tool is dali or (tool is energon and source != folder):  # Their offsets are used.
            assert_same(epoch(source), expected)
    assert_same(epoch(source), expected)


@pytest.mark.parametrize("tool", [dali, energon, img2dataset])
def test_states_pass_between_runs_with_and_without_sidecars(folder, source, tool):
    expected, scanned = epoch(folder, shuffle=True), load(folder, 8, **TRAIN)
    batches = [next(iter(scanned))]
    describe(folder, tool)
    counted = load(source, 8, **TRAIN)
    counted.load_state_dict(scanned.state_dict())
    batches.append(next(iter(counted)))
    assert (counted.state_dict()["digest"] == scanned.state_dict()["digest"]) == (tool is dali)
    scanned.load_state_dict(counted.state_dict())
    assert_same([*batches, *scanned], expected)
    for other in "0" * 16, "counts-" + "0" * 16:
        with pytest.raises(gpuaug.SettingsError, match="other data"):
            counted.load_state_dict(counted.state_dict() | {"digest": other})


@pytest.mark.parametrize("tool", [energon, img2dataset])
def test_a_wrong_count_is_reported(folder, source, tool):
    path = folder / "train-2.tar"
    found = grouped(path)
    tool(path, found[:5] + found[6:])
    with pytest.raises(gpuaug.Error, match=r"has 12 samples, but train-2\S+ says 11") as caught:
        samples(source, on_error="skip")
    assert not isinstance(caught.value, gpuaug.DataError)


@pytest.mark.parametrize("tool", [energon, img2dataset])
def test_a_wrong_count_of_a_few_local_shards_is_only_a_warning(folder, tool, caplog):
    path = folder / "train-2.tar"
    found = grouped(path)
    tool(path, found[:5] + found[6:])
    assert samples(path) == numbered(range(24, 36))
    assert "does not agree" in caplog.text


def test_a_count_from_long_before_its_shard_is_not_used(folder):
    path = folder / "train-2.tar"
    img2dataset(path, grouped(path) * 2)
    os.utime(folder / "train-2_stats.json", (0, time.time() - 7200))
    assert samples(folder) == numbered(range(48))


@pytest.mark.parametrize("change", ["gap", "end", "order", "garbage"])
def test_an_index_that_does_not_fit_is_reported_and_not_used(folder, source, caplog, change):
    path = folder / "train-2.tar"
    found = grouped(path)
    dali(path, {"gap": found[:5] + found[6:], "end": found[:-1]}.get(change, found))
    if change == "order":
        padded_shard(path, range(35, 23, -1))
    if change == "garbage":
        write(path.with_suffix(".idx"), b"<html>")
    assert sorted(label for _, label in samples(source)) == list(range(48))
    assert "train-2.idx" in caplog.text


@pytest.mark.parametrize("tool", [dali, energon, img2dataset])
def test_a_cut_shard_is_still_found_at_the_start(folder, source, tool):
    describe(folder, tool)
    path = folder / "train-3.tar"
    write(path, path.read_bytes()[: 100 * 512])
    with pytest.raises(gpuaug.DataError, match="cut short"):
        len(load(source))


@pytest.mark.parametrize("kept", [slice(1, None), slice(-1)], ids=["start", "end"])
def test_offsets_that_leave_out_samples_are_reported_and_not_used(folder, source, caplog, kept):
    path = padded_shard(folder / "train-2.tar", range(24, 36), padding=0)
    energon(path, grouped(path)[kept])
    assert samples(source) == numbered(range(48))
    assert "train-2.tar.idx does not agree" in caplog.text


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_link_that_dalis_index_leaves_out_is_not_lost(folder, source, caplog, format):
    members = list(photo_members(range(12)))
    path = write(
        folder / "train-0.tar", archive([(f"{'ü' * 60}/{n}", d) for n, d in members], format)
    )
    dali(path, [[info] for sample in grouped(path) for info in sample])
    assert len(samples(source)) == 48 and "does not agree" not in caplog.text

    members[10] = link = tarfile.TarInfo("0005.cls")
    link.type, link.linkname = tarfile.LNKTYPE, "0002.cls"
    write(path, archive(members, format))
    dali(path, [[info for info in sample if info.isreg()] for sample in grouped(path)])
    assert samples(source)[5] == ("0005", 2)
