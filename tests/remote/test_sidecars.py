"""Starting from DALI's and Energon's .idx and img2dataset's _stats.json, on disk and over HTTP."""

import json
import struct
import tarfile
from itertools import groupby

import pytest

import gpuaug
from gpuaug.sources import tar
from tests.support.references import assert_same
from tests.support.remote import epoch, padded_shard
from tests.support.shards import TRAIN, load, samples, write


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
    expected, scanned = epoch(folder), load(folder, 8, **TRAIN)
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
