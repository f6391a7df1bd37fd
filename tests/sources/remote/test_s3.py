"""S3, against moto or the server that GPUAUG_TEST_S3 names."""

import logging
import os
import uuid

import boto3
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import gpuaug
from gpuaug.cli import main
from tests.support.references import assert_same
from tests.support.remote import epoch, padded_shard
from tests.support.shards import load, numbered, samples


@pytest.fixture(scope="module")
def endpoint():
    if url := os.environ.get("GPUAUG_TEST_S3"):
        assert url.startswith("http://127.0.0.1:")
        yield url
        return
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    yield f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    moto.stop()


@pytest.fixture
def client(endpoint):
    return boto3.client("s3", endpoint_url=endpoint)


@pytest.fixture
def bucket(client, folder):
    name = f"test-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=name)
    for path in folder.iterdir():
        client.put_object(Bucket=name, Key=f"data/{path.name}", Body=path.read_bytes())
    return name


def test_s3_gives_the_batches_of_the_disk_however_it_is_reached(folder, endpoint, bucket, tmp_path):
    expected, options = epoch(folder), {"endpoint_url": endpoint}
    own = s3fs.S3FileSystem(**options, skip_instance_cache=True)
    ways = [
        (f"s3://{bucket}/data", {"storage_options": options}),
        ("train-{0..3}.tar", {"root": f"s3://{bucket}/data", "storage_options": options}),
        (f"{bucket}/data/*.tar", {"filesystem": own}),
    ]
    for i, (source, settings) in enumerate(ways):
        assert_same(epoch(source, cache_dir=tmp_path / str(i), **settings), expected)


def test_a_manifest_is_written_beside_the_shards_and_found_there(
    folder, endpoint, bucket, tmp_path, monkeypatch
):
    expected, state = epoch(folder), load(folder).state_dict()
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    assert main(["index", f"s3://{bucket}/data/train-*"]) == 0
    monkeypatch.delattr("gpuaug.sources.shards.tar.list_tar")
    assert_same(epoch(f"s3://{bucket}/data/", cache_dir=tmp_path / "new"), expected)
    assert load(f"s3://{bucket}/data/train.gpuaug").state_dict() == state


def test_a_presigned_url_is_read(client, bucket):
    url = client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "data/train-1.tar"})
    assert samples(url) == numbered(range(12, 24))


def test_missing_empty_and_replaced_objects_are_reported(
    client, endpoint, bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with pytest.raises(gpuaug.Error, match=r"s3://.*/none\.tar: the server answered 404"):
        samples(f"s3://{bucket}/none.tar")
    client.put_object(Bucket=bucket, Key="empty.tar", Body=b"")
    with pytest.raises(gpuaug.DataError, match="is an empty file"):
        samples(f"s3://{bucket}/empty.tar")
    data = load(f"s3://{bucket}/data/train-0.tar", on_error="skip")
    assert len(list(data)) == 3
    other = padded_shard(tmp_path / "other.tar", range(1, 13)).read_bytes()
    client.put_object(Bucket=bucket, Key="data/train-0.tar", Body=other)
    with pytest.raises(gpuaug.Error, match="changed while it was in use"):
        list(data)
