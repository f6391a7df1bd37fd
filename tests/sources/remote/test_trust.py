"""A name that comes out of a file gets only the powers of that file's own place."""

import json
import pickle
import shutil

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from huggingface_hub import constants

import gpuaug
from gpuaug import open_source
from gpuaug.sources.storage.trust import is_in_place
from tests.support.remote import manifest
from tests.support.server import Answer, Server
from tests.support.shards import load, numbered, samples, write

FIRST = numbered(range(12))
SECRET = "s3cret"
TOKEN = {"headers": {"Authorization": SECRET}}


@pytest.fixture
def other(folder):
    """The same files on another port, which the user never names."""
    with Server(folder.parent) as running:
        yield running


@pytest.fixture
def memory(folder, monkeypatch):
    files = fsspec.filesystem("memory")
    monkeypatch.setattr(type(files), "store", {})
    return files


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    for name in "TOKEN", "WDS_TOKEN", "WDS_ONLY":
        monkeypatch.setenv(name, SECRET)


def heard(server):
    return " ".join(f"{path} {headers}" for path, headers, _ in server.requests)


def logins(server):
    return {headers["Authorization"] for _, headers, _ in server.requests}


def webdataset(folder, *shards, name="mix.yaml", **keys):
    document = {"datasets": [{"shards": list(shards)}], **keys}
    return write(folder / name, json.dumps(document).encode())


def energon(folder, *paths, name="mix.yaml", **keys):
    parts = [{"path": path, **keys} for path in paths]
    document = {"__class__": "MetadatasetV2", "splits": {"train": {"blend_epochized": parts}}}
    return write(folder / name, json.dumps(document).encode())


def prepared(folder, shard):
    meta = folder / ".nv-meta"
    meta.mkdir(exist_ok=True)
    write(meta / ".info.json", json.dumps({"shard_counts": {shard: 12}}).encode())
    write(meta / "split.yaml", json.dumps({"split_parts": {"train": [shard]}}).encode())
    return folder


def nested(folder, path):
    energon(folder, path, name="inner.yaml")
    return energon(folder, "inner.yaml")


KINDS = {
    "manifest": lambda folder, name: manifest(folder, [name]),
    "webdataset": webdataset,
    "energon": energon,
    "nested": nested,
    "prepared": prepared,
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def read(kind, name, folder, at=None, query="", options=None, **settings):
    """The samples of a file of that kind with this one name, in `folder` or served `at` a URL."""
    path = str(KINDS[kind](folder, name)).replace(str(folder.parent), at or str(folder.parent))
    if kind == "manifest":
        return samples(path + query, storage_options=options, **settings)
    return samples(open_source(path + query, storage_options=options), **settings)


@every_kind
@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
def test_no_file_runs_a_command(kind, remote, folder, server, tmp_path):
    command = f"pipe:// 2>/dev/null; touch {tmp_path}/ran; cat {folder}/train-0.tar"
    for name in command, f"file://{command}":
        with pytest.raises(gpuaug.SettingsError, match="names a command"):
            read(kind, name, folder, server.url if remote else None)
    assert not (tmp_path / "ran").exists()


@every_kind
@pytest.mark.parametrize("name", ["file://-", "/dev/stdin", "/proc/self/fd/../fd/0"])
def test_no_file_reads_standard_input(kind, name, folder):
    with pytest.raises(gpuaug.SettingsError, match=r"names .* input"):
        read(kind, name, folder)


def test_a_manifest_in_a_filesystem_stays_in_it(folder, tmp_path):
    shutil.copy(folder / "train-0.tar", tmp_path / "outside.tar")
    files = DirFileSystem(str(folder.parent), fsspec.filesystem("file"))
    for name in "/data/train-0.tar", "../data/train-0.tar":
        manifest(folder, [name])
        assert samples("data/train.gpuaug", filesystem=files) == FIRST
    for name in "../../outside.tar", "dir:////../outside.tar", f"pipe://; touch {tmp_path}/ran":
        manifest(folder, [name])
        with pytest.raises(gpuaug.SettingsError, match=r"out of the filesystem|names a command"):
            samples("data/train.gpuaug", filesystem=files)
    assert not (tmp_path / "ran").exists()


def test_allow_pipe_holds_only_for_the_place_that_it_was_given_for(folder, server, other):
    webdataset(folder, f"pipe:cat {folder}/train-0.tar", name="inner.yaml")
    energon(folder, "inner.yaml")
    assert samples(open_source(f"{server.url}/data/mix.yaml", allow_pipe=True)) == FIRST
    outer = energon(folder, f"{other.url}/data/inner.yaml")
    for path in outer, f"{server.url}/data/mix.yaml":
        with pytest.raises(gpuaug.SettingsError, match="open it by itself with allow_pipe=True"):
            open_source(path, allow_pipe=True)
    assert samples(open_source(f"{other.url}/data/inner.yaml", allow_pipe=True)) == FIRST


@every_kind
@pytest.mark.parametrize("start", ["", "file://", "FILE://localhost", "local://"])
def test_a_remote_file_names_no_local_file(kind, start, folder, server):
    name = f"{start}{folder}/train-0.tar"
    with pytest.raises(gpuaug.SettingsError, match=r"remote file may not .* local copy"):
        read(kind, name, folder, server.url)
    assert read(kind, name, folder) == FIRST


@pytest.mark.parametrize(
    "name", ["URL/train-0.tar::PATH", "{URL/train-0.tar,PATH}", "simplecache::file://PATH", "~/a"]
)
def test_no_pattern_hides_a_local_file(name, folder, server):
    name = name.replace("URL", f"{server.url}/data").replace("PATH", f"{folder}/train-0.tar")
    with pytest.raises(gpuaug.SettingsError, match="remote file"):
        read("webdataset", name, folder, server.url)


def test_a_remote_file_has_no_local_auxiliary_source(folder, server):
    for aux in f"filesystem://{folder}", {"fs_path": str(folder)}, f"{folder}/train-1.tar":
        energon(folder, "train-0.tar", aux={"notes": aux})
        with pytest.raises(gpuaug.SettingsError, match=r"aux\.notes.* may not name local files"):
            open_source(f"{server.url}/data/mix.yaml")


def test_a_remote_files_relative_names_stay_below_root(folder, server, monkeypatch):
    monkeypatch.chdir(folder)
    for name, root in ("train-0.tar", None), ("{..,a}/data/train-0.tar", folder):
        with pytest.raises(gpuaug.SettingsError, match="must be below root"):
            read("webdataset", name, folder, server.url, root=root)
    for root in folder, f"{server.url}/data":
        assert read("webdataset", "train-0.tar", folder, server.url, root=root) == FIRST


def test_a_chain_of_file_systems_is_not_followed(folder, memory):
    memory.put(str(manifest(folder, [f"a::local://{folder}/train-0.tar"])), "/set/train.gpuaug")
    with pytest.raises(gpuaug.Error, match="a URL with :: is not supported"):
        samples("memory://set/train.gpuaug")


@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("webdataset", "URL/$TOKEN/a.tar"),
        ("webdataset", "URL/a.tar?${TOKEN}"),
        ("webdataset", "URL/${ONLY}.tar"),
        ("webdataset", "URL/{$,}{\\{,}ONLY\\}.tar"),
        ("webdataset", "URL/data/train-0.tar::URL/$TOKEN"),
        ("webdataset", "$BASE/$TOKEN.tar"),
        ("webdataset", "$BASE@HOST/a.tar"),
        ("webdataset", "http://me:$TOKEN@HOST/a.tar"),
        ("webdataset", "s3://bucket/$TOKEN.tar"),
        ("energon", "URL/${TOKEN}.tar"),
        ("prepared", "URL/a.tar::URL/${TOKEN}.tar"),
    ],
)
def test_no_variable_is_sent_to_a_server(kind, name, remote, folder, server, other, monkeypatch):
    monkeypatch.setenv("BASE", other.url)
    name = name.replace("URL", other.url).replace("HOST", other.url.removeprefix("http://"))
    with pytest.raises(gpuaug.SettingsError) as caught:
        read(kind, name, folder, server.url if remote else None)
    assert SECRET not in heard(other) + heard(server) + str(caught.value)
    assert kind == "prepared" or "$" in str(caught.value)


def test_no_variable_gets_into_a_url_by_prefix_or_root(folder, other):
    for shard in "$TOKEN.tar", "~/a.tar":
        with pytest.raises(gpuaug.SettingsError, match="would send the value of"):
            open_source(webdataset(folder, shard, prefix=f"{other.url}/"))
    with pytest.raises(gpuaug.SettingsError, match=r"would send the value of \$TOKEN"):
        read("webdataset", "$TOKEN.tar", folder, root=other.url)
    assert not other.requests


def test_a_local_files_variable_may_fill_a_path_or_choose_a_server(folder, server, monkeypatch):
    monkeypatch.setenv("PART", "data")
    monkeypatch.setenv("BASE", f"{server.url}/data")
    monkeypatch.setenv("HOST", server.url.removeprefix("http://"))
    shards = f"{folder.parent}/$PART/train-0.tar", "$BASE/train-1.tar"
    shards += "http://$HOST/data/train-2.tar", f"{server.url}/data/train-3.tar"
    assert samples(open_source(webdataset(folder, *shards))) == numbered(range(48))


@pytest.mark.parametrize("name", ["/a/$TOKEN.tar", "/a/${ONLY}.tar", "$TOKEN{", "$TOKEN.yaml"])
def test_an_error_shows_a_variable_and_not_its_value(name, folder):
    with pytest.raises(gpuaug.SettingsError, match=r"mix\.yaml: .*\$\{?(TOKEN|ONLY)") as caught:
        read("webdataset", name, folder)
    assert SECRET not in str(caught.value)


@every_kind
@pytest.mark.parametrize("way", ["headers", "session", "url", "netrc"])
def test_credentials_stay_with_a_remote_files_server(kind, way, folder, server, other, tmp_path):
    given = {"headers": {"Authorization": SECRET, "X-Key": SECRET, "User-Agent": "mine"}}
    given["cookies"] = {"id": SECRET}
    options = {"headers": given | {"params": {"key": SECRET}}, "session": {"client_kwargs": given}}
    at, query = server.url, ""
    if way == "url":
        at, query = at.replace("//", "//me:pw@"), f"?sig={SECRET}"
    if way == "netrc":
        (tmp_path / "netrc").write_text("default login me password pw\n")
    assert read(kind, f"{other.url}/data/train-0.tar", folder, at, query, options.get(way)) == FIRST
    assert None not in logins(server) and logins(other) == {None}
    assert SECRET not in heard(other)
    assert ("User-Agent: mine" in heard(other)) == (way in options)


def test_a_filesystems_headers_stay_with_its_server(folder, server, other):
    files = fsspec.filesystem("http", skip_instance_cache=True, **TOKEN)
    manifest(folder, [f"{other.url}/data/train-0.tar"])
    assert samples(server.manifest, filesystem=files) == FIRST
    assert logins(server) == {SECRET} and logins(other) == {None}


@pytest.mark.parametrize("kind", ["energon", "nested"])
@pytest.mark.parametrize("second", ["http://HOST/data/", ""])
def test_a_query_stays_with_the_relative_name_of_a_pattern(kind, second, folder, server, other):
    second = second.replace("HOST", other.url.removeprefix("http://"))
    name, root = f"train-0.tar::{second}train-1.tar", f"{other.url}/data"
    assert read(kind, name, folder, server.url, f"?sig={SECRET}", root=root) == numbered(range(24))
    assert all(path.endswith(SECRET) for path, _, _ in server.requests)
    assert other.requests and SECRET not in heard(other)


def test_a_relative_name_does_not_climb_to_another_server(folder, server, other):
    name = f"../../{other.url.removeprefix('http://')}/data/train-0.tar"
    with pytest.raises(gpuaug.Error, match="404") as caught:
        read("energon", name, folder, server.url, f"?sig={SECRET}")
    assert SECRET not in str(caught.value) and not other.requests


@every_kind
def test_a_url_may_have_the_same_query_as_its_file(kind, folder, server, other):
    query = "?download=true"
    assert read(kind, f"{other.url}/data/train-0.tar{query}", folder, server.url, query) == FIRST


@every_kind
def test_a_local_files_only_server_gets_the_credentials(kind, folder, server):
    assert read(kind, f"{server.url}/data/train-0.tar", folder, options=TOKEN) == FIRST
    assert logins(server) == {SECRET}


def test_a_local_file_keeps_netrc_and_the_servers_that_it_includes(folder, server, other, tmp_path):
    prepared(folder, "train-0.tar")
    source = open_source(energon(folder, f"{server.url}/data"), storage_options=TOKEN)
    assert samples(pickle.loads(pickle.dumps(source))) == FIRST
    assert logins(server) == {SECRET}
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password pw\n")
    assert read("manifest", f"{other.url}/data/train-0.tar", folder) == FIRST
    assert None not in logins(other)


@pytest.mark.parametrize("kind", ["manifest", "webdataset", "energon"])
def test_a_local_file_does_not_get_what_is_for_another_server(kind, folder, server, other):
    if kind == "manifest":
        listed = manifest(folder, [f"{other.url}/data/train-0.tar"])
    else:
        manifest(folder, ["train-0.tar"])
        listed = open_source(KINDS[kind](folder, f"{other.url}/data/train.gpuaug"))
    data = load(gpuaug.Blend([listed, f"{server.url}/data/train-1.tar"]), 24, storage_options=TOKEN)
    for each in data, pickle.loads(pickle.dumps(data)):
        assert [batch.labels.tolist() for batch in each] == [list(range(24))]
    assert logins(server) == {SECRET} and logins(other) == {None}


def test_of_two_servers_in_a_local_file_the_user_must_choose(folder, server, other):
    urls = f"{other.url}/data/train-0.tar", f"{server.url}/data/train-1.tar"
    local = manifest(folder, urls)
    assert samples(local, storage_options=TOKEN, root=server.url) == numbered(range(24))
    assert logins(server) == {SECRET} and logins(other) == {None}
    server.reset()
    server.fault = lambda *_: 401
    with pytest.raises(gpuaug.Error, match=r"401 .* Only a file names this server.* root="):
        samples(local, storage_options=TOKEN)
    prepared(folder, "train-0.tar")
    energon(folder, f"{server.url}/data", name="inner.yaml")
    with pytest.raises(gpuaug.Error, match="Only a file names this server"):
        samples(
            open_source(energon(folder, f"{other.url}/data", "inner.yaml"), storage_options=TOKEN)
        )
    assert logins(server) == logins(other) == {None}


@every_kind
@pytest.mark.parametrize("name", ["s3://data/train-0.tar", "memory://a/b.tar", "hf://a/b/c.tar"])
def test_a_remote_file_names_no_other_store(kind, name, folder, server):
    with pytest.raises(gpuaug.SettingsError, match="may not name another store"):
        read(kind, name, folder, server.url)


def test_a_manifest_on_s3_keeps_to_its_bucket(folder, server, other):
    shutil.copytree(folder, folder.with_name("private"))
    options = {"endpoint_url": server.url, "key": "mine", "secret": SECRET}
    for name in "s3://private/train-0.tar", "../private/train-0.tar", "s3://private/../data/a.tar":
        with pytest.raises(gpuaug.SettingsError, match="another store, bucket or repository"):
            read("manifest", name, folder, "s3:/", options=options)
    assert "private" not in heard(server)
    name = "s3://private/train-0.tar"
    assert read("manifest", name, folder, "s3:/", options=options, root="s3://private") == FIRST
    assert read("manifest", name, folder, options=options) == FIRST
    url = f"{other.url}/data/train-0.tar"
    assert read("manifest", url, folder, "s3:/", options=options) == FIRST
    assert logins(other) == {None}


@pytest.fixture
def hub(folder, server, monkeypatch):
    """Options for a Hugging Face on which every repository exists, and holds `folder`'s files."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def answer(number, path, start):
        if path.startswith("/api/"):
            return Answer(200, {}, b'{"id": "o/d"}')
        if "/resolve/" in path:
            return Answer(302, {"Location": f"/data/{path.rpartition('/')[2]}"})
        return None

    server.fault = answer
    return {"endpoint": server.url, "token": "hf_dummy"}


@pytest.mark.parametrize("kind", ["datasets/", "spaces/", ""])
def test_a_manifest_on_hugging_face_keeps_to_its_repository(kind, folder, server, hub):
    source = f"hf://{kind}o/d@v1/sub/train.gpuaug"
    for name in f"hf://{kind}o/d/train-0.tar", f"hf://{kind}o/d@v2/a/train-0.tar":
        manifest(folder, [name])
        assert samples(source, storage_options=hub) == FIRST
    others = "o/private", "o/d-private", "private/d", "o@private/d", "o/private/../d"
    for name in "../../private", "hf://buckets/o/d", *(f"hf://{kind}{each}" for each in others):
        manifest(folder, [f"{name}/train-0.tar"])
        with pytest.raises(gpuaug.SettingsError, match="another store, bucket or repository"):
            samples(source, storage_options=hub)
    assert "private" not in heard(server)
    manifest(folder, [f"hf://{kind}o/private/train-0.tar"])
    assert samples(source, storage_options=hub, root=f"hf://{kind}o/private") == FIRST


@pytest.mark.parametrize("kind", [*constants.REPO_TYPES_URL_PREFIXES.values(), "buckets/"])
def test_no_kind_of_repository_is_taken_for_an_owner(kind):
    assert is_in_place(f"hf://{kind}o/d/a.tar", f"hf://{kind}o/d/train.gpuaug")
    assert not is_in_place(f"hf://{kind}o/private/a.tar", f"hf://{kind}o/d/train.gpuaug")


def test_an_older_pickle_of_a_blend_gets_no_more_powers(folder, other, tmp_path):
    def older(name, pipes):
        blend = open_source(webdataset(folder, "a.tar"))
        state = vars(blend.parts[0].source)
        del state["origins"], state["servers"]
        state.update(names=[name], pipes=pipes)
        return pickle.loads(pickle.dumps(blend))

    command = f"{folder}/train-0.tar::pipe:touch {tmp_path}/ran; cat {folder}/train-1.tar"
    for name in command, f"{other.url}/${{TOKEN}}.tar":
        with pytest.raises(gpuaug.SettingsError, match=r"names a command|would send the value"):
            samples(older(name, pipes=False))
    assert not (tmp_path / "ran").exists() and not other.requests
    assert samples(older(command, pipes=True)) == numbered(range(24))
    assert samples(older(f"{other.url}/data/train-0.tar", False), storage_options=TOKEN) == FIRST
    assert logins(other) == {SECRET}


def test_options_for_one_store_do_not_go_to_another_that_a_file_names(folder, server, memory):
    memory.put(str(folder / "train-0.tar"), "/set/train-0.tar")
    names = [manifest(folder, ["memory://set/train-0.tar"]), f"{server.url}/data/train-1.tar"]
    with pytest.raises(gpuaug.Error, match="cannot be read without storage_options"):
        samples(names, storage_options=TOKEN)
    assert samples(names, storage_options=TOKEN, root="memory://set") == numbered(range(24))
