"""What hosts do beyond serving bytes: rate limits, redirects, proxies and credentials."""

import asyncio
import base64
import json
import os
import threading
from collections import Counter
from importlib.metadata import version

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from huggingface_hub import HfFileSystem, constants
from packaging.version import Version

import gpuaug
from gpuaug.sources.shards import remote_place
from gpuaug.sources.storage import network
from tests.support.server import Answer, Server, closed_port
from tests.support.shards import load, numbered, samples

ALL = numbered(range(48))
NOON = "Mon, 01 Jan 2001 12:00:00 GMT"


@pytest.fixture(autouse=True)
def _a_request_for_each_sample(monkeypatch):
    monkeypatch.setattr(remote_place, "_REQUEST_BYTES", 1)


@pytest.fixture
def waits(monkeypatch):
    """The whole seconds of each pause, which is then skipped."""
    asked, pause = [], network.Network.pause
    monkeypatch.setattr(network.Network, "pause", lambda *a: asked.append(int(pause(*a))) or 0)
    return asked


@pytest.fixture
def hub(indexed, server):
    """Redirects to `server`, with a signature that counts the redirects."""
    with Server(indexed.parent) as running:

        def redirect(number, path, start):
            name = path.partition("?")[0].rpartition("/")[2]
            return Answer(302, {"Location": f"{server.url}/data/{name}?sig=%2F{number}"})

        running.fault = redirect
        running.manifest = f"{running.url}/data/train.gpuaug"
        yield running


def first(answer):
    return lambda number, *_: None if number else answer


def shard_requests(server):
    return Counter(path for path, _, _ in server.requests if ".tar" in path)


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "120"}, 120),
        (503, {"Retry-After": "Mon, 01 Jan 2001 12:01:30 GMT", "Date": NOON}, 90),
        (429, {"Retry-After": NOON}, 0),
        (429, {"Retry-After": "soon"}, 0),
        (429, {"Retry-After": "9" * 400}, 600),
        (429, {"RateLimit": '"day";r=7;t=500, "resolvers";r=0;t=280'}, 280),
        (500, {"RateLimit": '"resolvers";r=0;t=280'}, 0),
    ],
)
def test_the_wait_is_what_the_server_asks_for(server, waits, caplog, status, headers, seconds):
    server.fault = first(Answer(status, headers))
    assert samples(f"{server.url}/data/train-0.tar") == ALL[:12]
    assert waits == [seconds]
    assert (f"Waiting {seconds} s" in caplog.text) == bool(seconds)


def test_a_rate_limit_that_never_lifts_is_an_error(server, waits):
    server.fault = lambda *_: Answer(429, {"Retry-After": "30"})
    options = {"endpoint_url": server.url}
    with pytest.raises(gpuaug.Error, match=r"after 3 attempts \(the server answered 429"):
        samples("s3://data/train-0.tar", storage_options=options, retries=2)
    assert waits == [30, 30]


def test_break_does_not_sit_out_a_rate_limit(indexed, server, monkeypatch):
    waiting, outcomes, sleep = threading.Event(), set(), asyncio.sleep

    async def noted(seconds):
        if seconds < 60:
            return await sleep(seconds)
        waiting.set()
        outcomes.add("began")
        await sleep(seconds)
        outcomes.add("ended")

    monkeypatch.setattr(asyncio, "sleep", noted)
    limit = Answer(429, {"Retry-After": "60"})
    server.fault = lambda _, path, start: limit if "1.tar" in path else None
    for _ in load(server.manifest, 12):
        assert waiting.wait(30)
        break
    assert outcomes == {"began"}


def test_a_redirect_is_followed_once_for_each_shard(hub, server):
    assert samples(hub.manifest) == ALL
    assert list(shard_requests(hub).values()) == [1] * 4
    assert shard_requests(server).total() > 48
    assert all("?sig=%2F" in path for path, _, _ in server.requests)


@pytest.mark.parametrize(
    "expired", [403, 400, "reset", Answer(200, {}, b"Sign in"), Answer(302, {"Location": "/in"})]
)
def test_an_expired_target_is_replaced(hub, server, expired):
    server.fault = lambda _, path, start: expired if shard_requests(server)[path] >= 5 else None
    assert samples(hub.manifest, retries=0) == ALL
    assert min(shard_requests(hub).values()) > 1


@pytest.mark.parametrize("way", ["headers", "session", "url"])
def test_credentials_stay_with_the_host_that_they_are_for(hub, server, way):
    secrets = {"Authorization": "Basic " + base64.b64encode(b"me:pw").decode()}
    url, options = hub.manifest, None
    if way == "url":
        url = url.replace("//", "//me:pw@")
    else:
        secrets["X-Api-Key"] = "k"
        options = {"headers": secrets}
    if way == "session":
        options = {"client_kwargs": options | {"cookies": {"id": "c"}}}
        secrets = secrets | {"Cookie": "id=c"}
    assert samples(url, storage_options=options) == ALL
    for name, value in secrets.items():
        assert {headers[name] for _, headers, _ in hub.requests} == {value}
        assert {headers[name] for _, headers, _ in server.requests} == {None}


def test_a_password_follows_a_redirect_within_its_host(indexed, server):
    server.fault = lambda _, path, start: (
        Answer(307, {"Location": path.replace("old", "data")}) if "old" in path else None
    )
    assert samples(f"{server.url}/old/train.gpuaug".replace("//", "//me:p%40w@")) == ALL
    expected = "Basic " + base64.b64encode(b"me:p@w").decode()
    assert {headers["Authorization"] for _, headers, _ in server.requests} == {expected}


def test_a_given_header_wins_over_netrc(indexed, server, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password pw\n")
    assert samples(server.manifest, storage_options={"headers": {"Authorization": "t"}}) == ALL
    assert {headers["Authorization"] for _, headers, _ in server.requests} == {"t"}


@pytest.mark.parametrize("proxied", ["source", "target"])
def test_each_hop_has_its_own_proxy_setting(indexed, server, hub, monkeypatch, proxied):
    """The host behind the proxy is a closed port, for which the proxy answers."""
    behind = closed_port().replace("127.0.0.1", "localhost")
    proxy = hub if proxied == "source" else server
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if proxied == "target":
        hub.fault = lambda _, path, start: Answer(302, {"Location": behind + path})
    assert samples(f"{behind if proxy is hub else hub.url}/data/train.gpuaug", retries=0) == ALL
    for each in hub, server:
        assert {path.startswith(behind) for path, _, _ in each.requests} == {each is proxy}


@pytest.mark.parametrize("direct", ["source", "target"])
def test_no_proxy_takes_a_port_on_each_hop(indexed, server, hub, monkeypatch, direct):
    spared, other = (hub, server) if direct == "source" else (server, hub)
    with Server(indexed.parent) as proxy:
        proxy.fault = other.fault  # It answers as the other host would.
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", f"localhost, {spared.url.removeprefix('http://')}")
        assert samples(hub.manifest, retries=0) == ALL
    assert spared.requests and not other.requests
    assert {path.partition("/data")[0] for path, _, _ in proxy.requests} == {other.url}


def test_no_proxy_takes_a_port_for_s3_but_not_against_a_given_proxy(folder, server, monkeypatch):
    with Server(folder.parent) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", server.url.removeprefix("http://"))
        options = {"endpoint_url": server.url}
        assert samples("s3://data/train-0.tar", storage_options=options) == ALL[:12]
        assert not proxy.requests
        server.reset()
        assert samples(server.shards, storage_options={"proxy": proxy.url}) == ALL
        assert not server.requests


@pytest.mark.parametrize("way", ["url", "filesystem"])
def test_hugging_face_is_asked_once_for_each_shard(indexed, hub, server, waits, monkeypatch, way):
    # The library reads its environment once, at import.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    redirect = hub.fault

    def answer(number, path, start):
        if number == 0:
            return Answer(429, {"RateLimit": '"api";r=0;t=200'})
        if path.startswith("/api/"):
            return Answer(200, {}, json.dumps({"id": "o/d"}).encode())
        return redirect(number, path, start)

    hub.fault = answer
    options = {"endpoint": hub.url, "token": "hf_dummy"}
    if way == "url":
        found = samples("hf://datasets/o/d@v1/train.gpuaug", storage_options=options)
    else:
        found = samples("datasets/o/d@v1/train.gpuaug", filesystem=HfFileSystem(**options))
    assert found == ALL and waits == [200]
    assert shard_requests(hub) == {f"/datasets/o/d/resolve/v1/train-{i}.tar": 1 for i in range(4)}
    # The refused call, one for the constructor, and one for the epoch.
    assert sum(path.startswith("/api/") for path, _, _ in hub.requests) <= 3
    assert {headers["Authorization"] for _, headers, _ in hub.requests} == {"Bearer hf_dummy"}
    assert {headers["Authorization"] for _, headers, _ in server.requests} == {None}
    assert server.sent < 1.1 * sum(path.stat().st_size for path in indexed.iterdir())


class Buffered(fsspec.AbstractFileSystem):
    """The disk, through the buffered files that most blocking file systems have."""

    cachable = False
    root_marker = "/"

    def __init__(self):
        super().__init__()
        self.lengths = []
        self.on_read = lambda path, start: None

    def info(self, path, **options):
        return fsspec.filesystem("file").info(path)

    def _open(self, path, mode="rb", **options):
        return BufferedFile(self, path, mode, **options)


class BufferedFile(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.on_read(self.path, start)
        data = fsspec.filesystem("file").cat_file(self.path, start, end)
        self.fs.lengths.append(len(data))
        return data


def test_a_blocking_file_system_reads_only_what_is_asked_for(indexed):
    files = Buffered()
    assert samples("train.gpuaug", filesystem=DirFileSystem(str(indexed), files)) == ALL
    assert sum(files.lengths) < 1.1 * sum(path.stat().st_size for path in indexed.iterdir())


def test_a_file_system_whose_open_takes_no_cache_type_still_reads(indexed):
    class Strict(Buffered):
        def _open(self, path, mode="rb", block_size=None, autocommit=True, cache_options=None):
            return BufferedFile(self, path, mode)

    assert samples(f"{indexed}/train.gpuaug", filesystem=Strict()) == ALL


def test_a_file_system_notices_a_change_during_a_read(indexed):
    files = Buffered()
    files.on_read = lambda path, start: start > 50_000 and os.utime(path, (1, 1))
    with pytest.raises(gpuaug.Error, match="changed while it was in use"):
        samples(f"{indexed}/train.gpuaug", filesystem=files)


def test_s3_reads_send_the_additional_arguments_that_apply(indexed, server):
    extra = {"ExpectedBucketOwner": "123", "ACL": "private"}
    options = {"endpoint_url": server.url, "s3_additional_kwargs": extra}
    assert samples("s3://data/train-0.tar", storage_options=options) == ALL[:12]
    sent = [headers for _, headers, _ in server.requests]
    if Version(version("s3fs")) < Version("2026.9"):  # Its own listings go without them.
        sent = [headers for headers in sent if "Range" in headers]
    assert {headers["x-amz-expected-bucket-owner"] for headers in sent} == {"123"}


@pytest.mark.parametrize("before", ["missing", "expired"])
def test_s3_credentials_are_looked_for_again(server, tmp_path, monkeypatch, before):
    file, pause = tmp_path / "credentials", network.Network.pause
    profile = "[default]\naws_access_key_id={}\naws_secret_access_key=dummy\n"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    if before == "expired":
        file.write_text(profile.format("old"))
        server.fault = first(Answer(400, {}, b"<Error><Code>ExpiredToken</Code></Error>"))
    else:
        with pytest.raises(gpuaug.Error, match=r"no AWS credentials\. Configure them"):
            samples("s3://data/train-0.tar", retries=0)

    def renew(*arguments):
        file.write_text(profile.format("new"))
        return pause(*arguments)

    monkeypatch.setattr(network.Network, "pause", renew)
    assert samples("s3://data/train-0.tar", retries=1) == ALL[:12]
    signed = [headers["Authorization"] for _, headers, fault in server.requests if not fault]
    assert all("Credential=new/" in signature for signature in signed)
