"""The same shards give the same batches and states, wherever they are stored."""

import gc
import gzip
import pickle
import subprocess
import sys
import tarfile

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import gpuaug
from gpuaug.cli import main
from tests.support.references import assert_same
from tests.support.remote import epoch, manifest
from tests.support.shards import TRAIN, load, numbered, photo_members, samples, tar, write
from tests.support.trees import tree


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("listed", [True, False], ids=["manifest", "scan"])
@pytest.mark.parametrize("packed", [False, True], ids=["plain", "gzip"])
def test_http_gives_the_batches_and_the_state_of_the_disk(folder, server, ranges, listed, packed):
    expected, state = epoch(folder), load(folder).state_dict()
    for path in sorted(folder.iterdir())[:: 1 if ranges else 2] if packed else ():
        write(path, gzip.compress(path.read_bytes(), 1))
    if listed:
        manifest(folder)
    server.ranges = ranges
    assert_same(epoch(server.shards), expected)
    assert load(server.manifest if listed else server.shards).state_dict() == state


@pytest.mark.parametrize("shuffle", [False, "global", "window"])
def test_a_run_moves_between_disk_and_http_in_mid_epoch(indexed, server, shuffle):
    settings = TRAIN | {"shuffle": shuffle, "rank": 1, "world_size": 2}
    local, remote = (load(source, 4, **settings) for source in (indexed, server.manifest))
    expected, batches = list(load(indexed, 4, **settings)), []
    for this, that in [(local, remote), (remote, local)] * 3:
        batches.append(next(iter(this)))
        that.load_state_dict(this.state_dict())
    assert_same(batches, expected)


@pytest.mark.parametrize("listed", [True, False], ids=["manifest", "scan"])
def test_resampled_shards_are_the_same_and_are_fetched_in_runs(folder, server, listed):
    settings = {"resample": True, "samples_per_shard": 16, "steps_per_epoch": 32}
    if listed:
        manifest(folder)
    assert_same(epoch(server.shards, **settings), epoch(folder, **settings))
    assert len(server.requests) < 100  # For 256 samples.


def test_every_other_way_to_name_shards(folder, server, monkeypatch):
    expected, memory = epoch(folder), fsspec.filesystem("memory")
    monkeypatch.setattr(type(memory), "store", {})
    memory.put(str(folder), "/bucket", recursive=True)
    names = "train-{0..3}.tar"
    wrapped = DirFileSystem(str(folder.parent), fsspec.filesystem("file"))
    for source, settings in [
        (f"file://{folder}", {}),
        (names, {"root": folder}),
        (names, {"root": f"file://{folder}"}),
        (names, {"root": f"{server.url}/data/"}),
        ("train-*", {"root": "memory://bucket"}),
        ("memory://bucket", {}),
        (f"bucket/{names}", {"filesystem": memory}),
        (
            "data/*.tar",
            {"filesystem": wrapped},
        ),
        (f"pipe:cat {folder}/{names}", {"root": "/elsewhere"}),
        (f"pipe:gzip -1 < {folder}/{names}", {}),
        ([folder / "train-0.tar", "train-{1..3}.tar"], {"root": f"{server.url}/data"}),
    ]:
        assert_same(epoch(source, **settings), expected)


def test_standard_input_is_read_once_and_serves_every_epoch(folder, monkeypatch):
    with subprocess.Popen(["cat", *sorted(folder.iterdir())], stdout=subprocess.PIPE) as cat:
        monkeypatch.setattr(sys, "stdin", cat.stdout)
        data = load("-", 48)
        assert [batch.labels.tolist() for batch in (*data, *data)] == [list(range(48))] * 2


def test_what_a_command_gave_is_not_taken_for_its_next_output(folder, tmp_path):
    command = f"pipe:cat {folder}/train-0.tar"
    assert samples(command) == numbered(range(12))
    (folder / "train-1.tar").replace(folder / "train-0.tar")
    assert samples(command) == numbered(range(12, 24))


def test_links_long_names_and_scattered_members_are_read_remotely(folder, server):
    members = dict(photo_members(range(6)))
    link = tarfile.TarInfo("0006.jpg")
    link.type, link.linkname = tarfile.LNKTYPE, "0002.jpg"
    scattered = sorted(members.items(), key=lambda member: member[0][-3:])
    write(folder / "train-0.tar", tar([*scattered, link, ("0006.cls", b"6")]))
    long = [(f"{'ü' * 90}/{name}", data) for name, data in members.items()]
    write(folder / "train-1.tar", tar(long, tarfile.PAX_FORMAT))
    manifest(folder)
    assert_same(epoch(server.manifest), epoch(folder))


def test_a_copy_of_a_dataset_reads_on(indexed, server):
    data = load(server.shards, 48)
    first = iter(data)
    assert len(data) == 1
    assert next(iter(pickle.loads(pickle.dumps(data)))).labels.tolist() == list(range(48))
    assert next(first).labels.tolist() == list(range(48))


def test_headers_and_signed_queries_reach_the_server_as_written(indexed, server):
    options, query = {"headers": {"Authorization": "Bearer t"}}, "?sig=a%2Fb%3D&x=%7e"
    assert len(samples(server.manifest + query, storage_options=options)) == 48
    seen = {(path[path.index("?") :], head["Authorization"]) for path, head, _ in server.requests}
    assert seen == {(query, "Bearer t")}


def test_only_a_command_that_the_caller_wrote_is_run(folder, server, monkeypatch):
    monkeypatch.chdir(folder)
    name = "pipe:touch ran; cat train-1.tar"
    (folder / "train-0.tar").rename(folder / name)
    manifest(folder)
    for source in "train.gpuaug", server.manifest, "*.tar", type(folder)(name):
        assert samples(source)[:12] == numbered(range(12))
    assert not (folder / "ran").exists()
    assert samples(name) == numbered(range(12, 24)) and (folder / "ran").exists()


@pytest.mark.parametrize(
    ("source", "settings", "complaint"),
    [
        ("htp://host/a.tar", {}, "not a known kind of URL"),
        ("{url}/data/*.tar", {}, "cannot list files"),
        ("{url}/data/", {}, "cannot list files"),
        ("memory://nowhere/*.tar", {}, "no file matches"),
        ("memory://nowhere", {}, "holds no tar shards"),
        ("s3://key:secret@bucket/a.tar", {}, r"^s3://\*+@bucket/a.tar: .* cannot hold credentials"),
        ("a.tar", {"root": "pipe:true"}, "root must be"),
        ("a.tar", {"filesystem": "s3"}, "filesystem must be"),
        ("a.tar", {"storage_options": 3}, "storage_options must be"),
        ("a.tar", {"timeout": 0}, "timeout must be"),
        ("a.tar", {"retries": -1}, "retries must be"),
        ("a.tar", {"cache_size": "much"}, "cache_size must be"),
    ],
)
def test_wrong_settings_fail_before_anything_is_fetched(server, source, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load([server.manifest, source.format(url=server.url)], **settings)
    assert server.requests == []


def test_the_commands_take_urls(folder, server, tmp_path, capsys):
    assert main(["index", server.shards]) == 1
    assert "Pass a local --output" in capsys.readouterr().err
    assert main(["index", server.shards + "?sig=secret", "-o", str(tmp_path)]) == 1
    assert "would hold this URL's credentials" in capsys.readouterr().err
    assert main(["index", server.shards, "-o", str(tmp_path)]) == 0
    assert_same(epoch(tmp_path / "train.gpuaug", cache_dir=tmp_path / "new"), epoch(folder))
    assert main(["index", "--seek", server.shards]) == 0
    assert main(["inspect", "--json", "--size", "64", server.shards + "?sig=secret"]) == 0
    said = capsys.readouterr().out
    assert '"examined": 48' in said and "secret" not in said
    picture = tmp_path / "batch.png"
    assert main(["preview", server.shards, "--device", "cpu", "-o", str(picture)]) == 0
    assert picture.exists()


@pytest.mark.parametrize("pattern", ["train-0.tar::pipe:touch ran", "{pipe:touch ran,train-0.tar}"])
def test_no_part_of_a_path_is_run(folder, monkeypatch, pattern):
    monkeypatch.chdir(folder)
    with pytest.raises(gpuaug.SettingsError, match="pipe:touch ran: no such file"):
        samples(type(folder)(pattern))
    assert not (folder / "ran").exists()


def test_standard_input_outlives_a_copy_of_its_dataset(folder, monkeypatch):
    with (folder / "train-0.tar").open("rb") as file:
        monkeypatch.setattr(sys, "stdin", file)
        data = load("-", 12)
        assert len(data) == 1
        assert len(list(pickle.loads(pickle.dumps(data)))) == 1
        gc.collect()
        assert [batch.labels.tolist() for batch in data] == [list(range(12))]


def test_a_server_may_refuse_the_files_beside_a_shard_in_any_way(server):
    server.fault = lambda _, path, start: None if path.endswith(".tar") else 400
    assert samples(server.shards) == numbered(range(48))


def test_a_server_with_ranges_need_not_give_the_length(server):
    server.lengths = False
    assert samples(server.shards, retries=0) == numbered(range(48))


def test_only_shards_can_be_urls(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    for call in gpuaug.ImageFolder, gpuaug.Lmdb, lambda url: gpuaug.Lmdb.write(url, [1]):
        with pytest.raises(gpuaug.SettingsError, match="must be a local path"):
            call("s3://bucket/a")
    assert main(["pack", str(tree(folder / "images", ["a/1.jpg"])), "s3://bucket/a"]) == 1
    assert "must be a local path" in capsys.readouterr().err
    assert not (folder / "s3:").exists()
