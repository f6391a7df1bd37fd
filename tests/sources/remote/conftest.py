import os
import shutil
import socket
import threading

import pytest

from gpuaug.sources.storage import network
from tests.support.remote import manifest, padded_shard
from tests.support.server import Server


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Dummy credentials, no other address, an empty cache, short pauses, and no thread left."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "NETRC": str(tmp_path / "netrc"),
        "GPUAUG_CACHE_DIR": str(tmp_path / "cache"),
    }.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "netrc").touch()
    monkeypatch.setattr(network, "_FIRST_PAUSE", 0.002)
    yield
    left = [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]
    # A file system's call has returned by now, but its thread may have a line to go.
    assert [thread for thread in left if thread.name != "gpuaug-fsspec"] == []


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    look_up = socket.getaddrinfo

    def checked(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"A test has asked for {host}."
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@pytest.fixture(scope="session")
def _shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for i in range(4):
        padded_shard(folder / f"train-{i}.tar", range(12 * i, 12 * i + 12))
    return folder


@pytest.fixture
def folder(_shards, tmp_path):
    """Four shards of 12 samples, with keys and labels from 0."""
    return shutil.copytree(_shards, tmp_path / "www" / "data")


@pytest.fixture
def indexed(folder):
    manifest(folder)
    return folder


@pytest.fixture
def server(folder):
    with Server(folder.parent) as running:
        running.shards = f"{running.url}/data/train-{{0..3}}.tar"
        running.manifest = f"{running.url}/data/train.gpuaug"
        yield running
