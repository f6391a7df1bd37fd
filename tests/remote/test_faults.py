"""Networks that fail: for a while, or for good."""

import logging
import os
import signal
import threading
import time
import traceback
from itertools import count

import psutil
import pytest

import gpuaug
from gpuaug.sources.remote import shards, urls
from tests.support.references import assert_same
from tests.support.remote import epoch, manifest, padded_shard
from tests.support.server import FAULTS, closed_port
from tests.support.shards import load, numbered, samples, write


@pytest.mark.parametrize("way", ["manifest", "scan", "no ranges", "s3"])
def test_one_failure_in_five_requests_changes_no_batch(folder, server, monkeypatch, way):
    for i in range(4, 12):
        padded_shard(folder / f"train-{i}.tar", [50 + i])
    names = [path.name for path in sorted(folder.iterdir())]
    expected, settings = epoch(names, root=folder), {"root": f"{server.url}/data"}
    if way in ("manifest", "s3"):
        manifest(folder)
        names = "train.gpuaug"
    if way == "s3":
        settings = {"root": "s3://data", "storage_options": {"endpoint_url": server.url}}
    monkeypatch.setattr(shards, "_REQUEST_BYTES", 30_000)
    server.ranges = way != "no ranges"
    server.fault = lambda number, *_: None if number % 5 else FAULTS[number // 5 % len(FAULTS)]
    assert_same(epoch(names, timeout=0.3, on_error="skip", **settings), expected)
    assert {fault for _, _, fault in server.requests} == {None, *FAULTS}


def test_a_download_goes_on_from_the_byte_reached(folder, server):
    """Six replies in a row are cut in half, which is more failures than there are retries."""
    size = (folder / "train-0.tar").stat().st_size
    starts = count()
    server.fault = lambda n, path, start: (
        "cut" if path.endswith(".tar") and 2 <= next(starts) < 8 else None
    )
    assert samples(f"{server.url}/data/train-0.tar", retries=2) == numbered(range(12))
    assert sum(fault == "cut" for _, _, fault in server.requests) == 6
    assert server.sent <= size + 3 * 512


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_is_not_retried(server, status):
    server.fault = lambda *_: status
    with pytest.raises(gpuaug.Error, match=rf"train-0\.tar: the server answered {status}"):
        samples(server.shards, on_error="skip")
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", ["stall", 503])
def test_a_server_that_goes_down_is_an_error_in_time_and_the_epoch_can_go_on(
    indexed, server, fault
):
    data = load(server.manifest, 48, threads=1, timeout=0.2, retries=2, on_error="skip")
    batches, began = iter(data), time.monotonic()
    server.fault = lambda *_: fault
    with pytest.raises(gpuaug.Error, match=r"/data/train-\d\.tar: .* after 3 attempts") as caught:
        next(batches)
    assert time.monotonic() - began < 3 * 0.2 + 1
    assert not isinstance(caught.value, gpuaug.DataError)
    server.fault = lambda *_: None
    assert next(batches).labels.tolist() == list(range(48))


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_an_unreachable_host_is_named(scheme):
    host = closed_port()
    url, options = f"{host}/a.tar", None
    if scheme == "s3":
        url, options = "s3://bucket/a.tar", {"endpoint_url": host}
    with pytest.raises(gpuaug.Error, match=f"{url}: cannot be read after 2 attempts"):
        samples(url, storage_options=options, retries=1)


def test_a_shard_that_is_replaced_during_a_download_is_an_error(indexed, server):
    def replace(number, path, start):
        if path.endswith("0.tar") and len([r for r in server.requests if r[0] == path]) == 1:
            os.utime(indexed / "train-0.tar", (0, 0))

    server.fault = replace
    with pytest.raises(gpuaug.Error, match=r"train-0\.tar: it changed while it was in use"):
        samples(server.manifest, on_error="skip")


def test_a_stale_manifest_is_never_misread(indexed, server):
    path = indexed / "train-1.tar"
    size = path.stat().st_size
    assert padded_shard(path, range(23, 11, -1)).stat().st_size == size
    with pytest.raises(gpuaug.Error, match=r"train-1\.tar: .* Run gpuaug index again"):
        samples(server.manifest, on_error="skip")


def test_a_label_function_that_meets_a_refusal_is_not_skipped(indexed, server):
    def label(record):
        server.fault = lambda *request: 403
        for piece in indexed.parents[1].glob("cache/remote/v1/*/*.piece"):
            piece.unlink(missing_ok=True)
        return len(record["jpg"])

    with pytest.raises(gpuaug.Error, match=r"^http\S+: the server answered 403"):
        next(iter(load(server.manifest, 1, label=label, on_error="skip", threads=1)))


def test_bad_data_is_still_skipped(folder, server):
    path = folder / "train-3.tar"
    write(path, path.read_bytes()[:50_000])
    expected = samples(folder, on_error="skip")
    assert samples(server.shards, on_error="skip") == expected and 36 < len(expected) < 48


@pytest.mark.parametrize("fault", [403, 503, "reset", "bad sample", "closed", "command"])
def test_no_message_or_log_shows_a_credential(folder, server, caplog, fault):
    caplog.set_level(logging.DEBUG, "gpuaug")
    host = closed_port() if fault == "closed" else server.url
    url = f"{host.replace('//', '//me:hunter2@')}/data/train-0.tar?X-Amz-Signature=hunter2"
    if fault == "command":
        url = f"pipe:KEY=hunter2 false -H 'Authorization: hunter2' '{url}'"
    server.fault = lambda *_: None if fault == "bad sample" else fault
    with pytest.raises(gpuaug.Error, match=r"127\.0\.0\.1:\d+/data/train-0\.tar") as caught:
        samples(url, retries=1, fields=["txt"])
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_command_that_breaks_off_runs_again_and_one_that_fails_is_an_error(folder, tmp_path):
    path, flag = folder / "train-0.tar", tmp_path / "flag"
    flaky = f"pipe:test -e {flag} && exec cat {path}; touch {flag}; head -c 30000 {path}; false"
    assert samples(flaky) == numbered(range(12))
    with pytest.raises(gpuaug.Error, match=r"after 2 attempts.*status 3"):
        samples(f"pipe:cat {path}; exit 3", retries=1, on_error="skip")
    with pytest.raises(gpuaug.Error, match=r"no output for 0\.1 s"):
        samples("pipe:sleep 61 | cat", retries=0, timeout=0.1)
    time.sleep(0.05)
    assert ["sleep", "61"] not in [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]


@pytest.mark.parametrize("when", ["scanning", "reading", "command"])
def test_ctrl_c_does_not_wait_for_a_stalled_server(folder, server, when):
    source = {"scanning": server.shards, "reading": server.manifest, "command": "pipe:sleep 30"}
    if when == "reading":
        manifest(folder)
    data = load(source[when])
    server.fault = lambda _, path, start: "stall" if "2.tar" in path else None
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        list(data)
    assert time.monotonic() - began < 2


def test_break_does_not_wait_for_a_stalled_server(indexed, server):
    server.fault = lambda _, path, start: "stall" if "1.tar" in path else None
    data, began = load(server.manifest, 12), time.monotonic()
    for batch in data:
        assert batch.labels.tolist() == list(range(12))
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]
    assert time.monotonic() - began < 5


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.tar", "s3://***@bucket/a.tar"),
        ("https://me:p@ss@host/a@2x.tar", "https://***@host/a@2x.tar"),
        ("https://host:8080/a@2x.tar", "https://host:8080/a@2x.tar"),
        ("https://[::1]:8080/a@2x.tar", "https://[::1]:8080/a@2x.tar"),
    ],
)
def test_a_password_is_hidden_whatever_it_holds_and_a_path_is_not(url, shown):
    assert urls.shown(url) == shown
