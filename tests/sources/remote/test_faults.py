"""Networks that fail: for a while, or for good."""

import logging
import os
import signal
import threading
import time
import traceback
from collections import Counter
from itertools import count

import aiohttp
import psutil
import pytest

import gpuaug
from gpuaug.sources.shards import remote_place
from gpuaug.sources.storage import network, urls
from tests.support.references import assert_same
from tests.support.remote import epoch, manifest, padded_shard
from tests.support.server import FAULTS, closed_port
from tests.support.shards import load, numbered, samples, write


@pytest.fixture
def pauses(monkeypatch):
    """The seconds asked for after each attempt that failed or timed out, and None for giving up."""
    asked, pause = [], network.Network.pause

    def noted(self, *arguments):
        seconds = None
        try:
            seconds = pause(self, *arguments)
            return seconds
        finally:
            asked.append(seconds)

    monkeypatch.setattr(network.Network, "pause", noted)
    return asked


def comes_true(condition):
    """The limit of some 30 s only turns a hang into a failure."""
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def has_stalled(server):
    return any(fault == "stall" for _, _, fault in server.requests)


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
    monkeypatch.setattr(remote_place, "_REQUEST_BYTES", 30_000)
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
    indexed, server, monkeypatch, pauses, fault
):
    limits, get = set(), aiohttp.ClientSession.get

    def noted(session, *arguments, **options):
        limits.update([session.timeout.sock_connect, session.timeout.sock_read])
        return get(session, *arguments, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "get", noted)
    data = load(server.manifest, 48, threads=1, timeout=0.2, retries=2, on_error="skip")
    batches = iter(data)
    server.fault = lambda *_: fault
    with pytest.raises(gpuaug.Error, match=r"/data/train-\d\.tar: .* after 3 attempts") as caught:
        next(batches)
    # The wait is that of three attempts and two pauses: no shard gets a second round.
    attempts = Counter(path for path, _, failed in server.requests if failed)
    assert limits == {0.2} and max(attempts.values()) <= 3
    assert max(filter(None, pauses)) <= 2 * network._FIRST_PAUSE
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
    assert comes_true(
        lambda: all(p.info["cmdline"] != ["sleep", "61"] for p in psutil.process_iter(["cmdline"]))
    )


@pytest.mark.parametrize("when", ["scanning", "reading", "command"])
def test_ctrl_c_does_not_wait_for_a_stalled_server(folder, server, tmp_path, pauses, when):
    """A stall ends only by its timeout, which would be noted in `pauses`."""
    started, main = tmp_path / "started", threading.get_ident()
    command = f"pipe:touch {started}; sleep 600"
    source = {"scanning": server.shards, "reading": server.manifest, "command": command}
    if when == "reading":
        manifest(folder)
    data = load(source[when], retries=0)
    server.fault = lambda _, path, start: "stall" if "2.tar" in path else None

    def interrupt():
        if comes_true(lambda: started.exists() or has_stalled(server)):
            time.sleep(0.2)  # For the consumer to take the batches that are ready.
            signal.pthread_kill(main, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        list(data)
    assert pauses == []


def test_break_does_not_wait_for_a_stalled_server(indexed, server, pauses):
    server.fault = lambda _, path, start: "stall" if "1.tar" in path else None
    for batch in load(server.manifest, 12, retries=0):
        assert batch.labels.tolist() == list(range(12))
        assert comes_true(lambda: has_stalled(server))
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]
    assert pauses == []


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
