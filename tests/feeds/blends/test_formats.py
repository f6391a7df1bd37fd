"""`open_source`, and the commands that take what it reads."""

import codecs
import json
import shutil
import sys
from collections import Counter

import pytest
import torch
from webdataset.shardlists import MultiShardSample

import gpuaug
from gpuaug import open_source
from gpuaug.cli import main
from tests.support.blends import named, prepare, records, stored, text_shards, texts
from tests.support.server import Server
from tests.support.shards import encode, keys, load, picture, tar, write

V2 = "__module__: megatron.energon\n__class__: MetadatasetV2\nsplits:\n"
MIX = f"""{V2}\
  train:
    blend:
      - path: a  # Für später
        weight: 3
        subflavors: {{lang: en}}
        subset: {{range: [2, 12]}}
        shuffle_over_epochs_multiplier: 2
      - path: b
        weight: 1.0
        aux: {{notes: a}}
  val:
    blend:
      - {{path: a, weight: 5}}
      - {{path: b, weight: 1}}
"""


@pytest.fixture
def root(tmp_path):
    """The prepared folders a and b, each with 20 samples to train on, and mix.yaml."""
    for name in "ab":
        split = "split_parts:\n  train: ['{0..1}.tar']\n  val: [2.tar]\n"
        prepare(text_shards(tmp_path, name, 25), [10, 10, 5], split)
    write(tmp_path / "mix.yaml", MIX.encode())
    return tmp_path


def described(root, text, **options):
    return open_source(write(root / "this.yaml", text.encode()), **options)


def stream(source, **settings):
    return keys(texts(source, steps_per_epoch=4, **settings))


def test_training_is_weighted_and_validation_concatenates(root):
    shares = Counter(key[0] for key in stream(open_source(root / "mix.yaml")))
    assert shares == pytest.approx({"a": 150, "b": 50}, abs=2)
    everything = named("a", range(20, 25)) + named("b", range(20, 25))
    assert stored(open_source(root / "mix.yaml", split="val")) == everything
    weighted = open_source(root / "mix.yaml", split="val", concatenate=False)
    assert Counter(key[0] for key in stored(weighted)) == {"a": 8, "b": 2}


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + MIX.encode(),
        MIX.replace("\n", "\r\n").encode(),
        MIX.encode("utf-16"),
        MIX.replace(": 3", ': "3"').replace(": 2", ": '2'").replace("2, 12", '"2", "12"').encode(),
        MIX.replace(": 3", ": 3e-3").replace("1.0", ".001").replace("12", "012").encode(),
        f"---\n{MIX}\n\n...".encode(),
    ],
    ids=["mark", "crlf", "utf-16", "quoted", "numbers", "document"],
)
def test_files_as_people_save_them_read_the_same(root, saved):
    expected = stream(open_source(root / "mix.yaml"))
    for path in (root / "a" / ".nv-meta").iterdir():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert stream(open_source(write(root / "MIX.YML", saved))) == expected


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("weight: 3", "wieght: 3", r"splits\.train\.blend\[0\]\.wieght: .* Is it weight\?"),
        ("weight: 3", "weight: -3", r"splits\.train\.blend\[0\]: weight must be"),
        ("weight: 3", "weight: 0,3", r"blend\[0\]\.weight: expected a number, but found '0,3'"),
        ("weight: 3", "weight:", r"blend\[0\]\.weight: expected a number, but found nothing"),
        ("weight: 3", "weight: 3\n        weight: 4", r"line 8 \(the key weight comes twice"),
        ("weight: 3", "repetitions: 3", r"blend\[0\]\.repetitions: this key is not known"),
        ("        weight: 3", "\tweight: 3", "cannot be read as YAML in line 7"),
        ("[2, 12]", "[12, 2]", r"blend\[0\]: subset must start before"),
        ("path: b\n", "path: this.yaml\n", r"blend\[1\]\.path: .* cycle: .*this.yaml -> .*this"),
        ("path: b\n", "path: gone.yaml\n", r"blend\[1\]\.path: there is no file"),
        ("path: b\n", "path: gone\n", r"blend\[1\]\.path: .*gone: no such file"),
        ("path: b\n", "path: b.jsonl\n", r"blend\[1\]\.path: JSONL"),
        ("path: b\n", "join: [{path: a}, {path: b}]\n", r"blend\[1\]\.join: .* as aux"),
        ("notes: a", "notes: 'filesystem://gone'", r"blend\[1\]\.aux\.notes: .* no folder"),
        ("train:", "training:", "splits: there is no split 'train', only training, val"),
        ("MetadatasetV2", "Metadataset", r"splits\.train: .* needs __class__: MetadatasetV2"),
        (MIX, "", "expected keys with values, but found nothing"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_the_file_and_the_key(root, old, new, complaint):
    with pytest.raises(gpuaug.SettingsError, match=rf"this\.yaml: .*{complaint}"):
        texts(described(root, MIX.replace(old, new)))


def test_a_file_may_use_another_of_its_own_splits(root):
    text = f"{MIX}  test:\n    path: this.yaml\n    split_part: val\n"
    assert len(stored(described(root, text, split="test"))) == 10


def test_nothing_that_a_file_names_is_imported(root, monkeypatch):
    for folder in root, root / "a" / ".nv-meta":
        (folder / "planted.py").write_text(f"open({str(root / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(root)
    for text in MIX.replace("megatron.energon", "planted"), "splits: !!python/module:planted":
        with pytest.raises(gpuaug.SettingsError, match="planted"):
            described(root, text)
    config = "sample_type: {__module__: planted, __class__: Mine}\nsample_loader: planted.py:load"
    (root / "a" / ".nv-meta" / "dataset.yaml").write_text(config)
    with pytest.raises(gpuaug.SettingsError, match=r"dataset\.yaml: sample_loader is code"):
        texts(open_source(root / "a"))
    assert records(open_source(root / "a"))[0]["txt"] == b"a0000"
    cooker = gpuaug.Cooker(lambda sample, _: sample["txt"].upper())
    assert "A0000" in next(iter(texts(open_source(root / "a"), cookers=[cooker]))).samples
    assert "planted" not in sys.modules and not (root / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        V2 + "  train: {path: 'pipe:COMMAND'}",
        V2 + "  train: {path: 'ROOT/b/0.tar::pipe:COMMAND'}",
        "datasets: [{shards: 'pipe:COMMAND'}]",
        "prefix: 'pi'\ndatasets: [{shards: 'pe:COMMAND'}]",
        "datasets: [{shards: '{pipe:COMMAND,ROOT/b/0.tar}'}]",
    ],
)
def test_a_command_runs_only_if_it_is_allowed(root, text):
    text = text.replace("COMMAND", "touch ROOT/ran; cat ROOT/a/0.tar").replace("ROOT", str(root))
    with pytest.raises(gpuaug.SettingsError, match=r"this\.yaml: .* allow_pipe=True"):
        stored(described(root, text))
    assert not (root / "ran").exists()
    assert "a0009" in stored(described(root, text, allow_pipe=True), cache_dir=root / "cache")


def test_a_folder_whose_shards_have_changed_is_refused(root):
    shutil.copy(root / "a" / "2.tar", root / "a" / "1.tar")
    with pytest.raises(gpuaug.Error, match=r"1\.tar: the shard has 5 samples, but had 10"):
        stored(open_source(root / "a"))


def test_an_exclusion_that_finds_nothing_is_refused(root):
    def excluding(names):
        split = f"split_parts: {{train: [0.tar, 1.tar]}}\nexclude: [{names}]"
        (root / "a" / ".nv-meta" / "split.yaml").write_text(split)
        return stored(open_source(root / "a"), on_error="skip")

    assert excluding("0.tar/./a0003") == named("a", [0, 1, 2, *range(4, 20)])
    with pytest.raises(gpuaug.SettingsError, match=r"1\.tar has no sample 'a0003' to exclude"):
        excluding("1.tar/a0003")
    with pytest.raises(gpuaug.SettingsError, match=r"'9\.tar' is no shard"):
        excluding("9.tar")


def test_a_field_map_chooses_the_image_the_label_and_the_fields(tmp_path):
    photo, other = encode(picture(0)), encode(picture(1), "PNG")
    members = [("x.mask.png", other), ("x.jpg", photo), ("x.json", b'{"id": 4, "say": ["hi"]}')]
    members += [("y.png", other), ("y.json", b'{"id": 5}'), ("y.txt", b"there")]
    write(tmp_path / "0.tar", tar(members))
    config = "field_map: {image: 'jpg,png', label: 'json[id]', caption: 'json[say][0],txt'}"
    prepare(tmp_path, [2], "split_parts: {train: [0.tar]}", config)
    (batch,) = load(open_source(tmp_path), fields="caption")
    assert batch.labels.tolist() == [4, 5]
    assert batch.fields["caption"] == ["hi", "there"]
    assert torch.equal(batch.images, next(iter(load(gpuaug.InMemory([photo, other])))).images)

    (tmp_path / ".nv-meta" / "dataset.yaml").write_text(config.replace(",txt", ""))
    with pytest.raises(gpuaug.DataError, match=r"'y' has no json\[say\]\[0\] for the field"):
        list(load(open_source(tmp_path), fields="caption"))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_auxiliary_stores_are_found_from_the_file(root, scheme):
    def cook(sample, context):
        return context.aux("notes")["a0024.txt"], context.aux("files")["mix.yaml"]

    text = V2 + "  train: {path: b, aux: {notes: a, files: 'filesystem://.'}}"
    source = open_source(f"{scheme}{write(root / 'this.yaml', text.encode())}")
    (batch,) = texts(source, cookers=[gpuaug.Cooker(cook)], provenance=True)
    assert batch.samples[0] == ("a0024", MIX.encode())
    assert [read["dataset"] for read in batch.provenance[0]] == [
        f"{root}/b",
        f"{root}/a",
        f"{root}",
    ]


def test_a_prepared_folder_may_have_tar_in_its_name(root):
    (root / "a").rename(root / "a.tars")
    assert len(stored(described(root, V2 + "  train: {path: a.tars}"))) == 20


def test_storage_options_go_on_to_the_shards_but_to_no_other_url(root):
    options = {"headers": {"Authorization": "mine"}}
    with Server(root) as server, Server(root) as other:
        source = open_source(f"{server.url}/a", storage_options=options)
        assert len(stored(gpuaug.Blend([source, open_source(root / "b"), root / "b/2.tar"]))) == 45
        assert {headers["Authorization"] for _, headers, _ in server.requests} == {"mine"}
        url = f"{other.url}/b/0.tar"
        for mixed in gpuaug.Blend([source, [url]]), gpuaug.Part(source, aux={"notes": url}):
            with pytest.raises(gpuaug.SettingsError, match="give it storage_options"):
                texts(mixed)
        with pytest.raises(gpuaug.SettingsError, match="give it storage_options"):
            texts(gpuaug.Blend([source, "b/0.tar"]), root=other.url)
        assert len(stored(gpuaug.Blend([source, url]), storage_options={})) == 30
    assert {headers["Authorization"] for _, headers, _ in other.requests} == {None}


def test_a_forbidden_description_is_not_just_called_missing(root):
    with Server(root) as server:
        server.fault = lambda *request: 403
        for name in "a", "mix.yaml":
            with pytest.raises(gpuaug.SettingsError, match="403 Forbidden"):
                open_source(f"{server.url}/{name}")


def test_a_remote_metadataset_gives_the_same_stream(root):
    with (root / "b" / ".nv-meta" / "split.yaml").open("a") as file:
        file.write("exclude: [1.tar/b0012]")
    with Server(root) as server:
        remote = stream(open_source(f"{server.url}/mix.yaml"), cache_dir=root / "cache")
    assert remote == stream(open_source(root / "mix.yaml"))


def test_multi_shard_yaml_has_the_shards_that_webdataset_finds(root, monkeypatch):
    monkeypatch.setenv("DATA", str(root))
    text = """
prefix: $DATA/
buckets: a
datasets:
  - {name: first, shards: '{0..1}.tar'}
  - {name: second, buckets: [b], shards: '{1..2}.tar'}
"""
    found = records(described(root, text))
    monkeypatch.setenv("ALLOW_OBSOLETE", "1")
    theirs = MultiShardSample(str(root / "this.yaml")).get_shards_for_epoch()
    assert {record.shard for record in found} == set(theirs)
    assert Counter(record.subflavors["name"] for record in found) == {"first": 20, "second": 15}


def test_choose_and_resample_count_shards_per_epoch(root):
    text = """
datasets:
  - {shards: 'a/{0..1}.tar', choose: "1"}
  - {shards: 'b/{0..1}.tar', resample: 6}
"""
    data = texts(described(root, text), root=root)
    first, second = sorted(keys(data)), sorted(keys(data))
    assert sorted(first[:10] + second[:10]) == named("a", range(20))
    assert len(first) == 70 and set(Counter(first[10:]).values()) != {3}
    with pytest.raises(gpuaug.SettingsError, match=r"datasets\[0\]: choose must be .* 1 to 2"):
        described(root, text.replace('"1"', "3"))


def test_the_wrong_way_to_open_something_names_the_right_one(root):
    with pytest.raises(gpuaug.SettingsError, match="open_source"):
        texts(root / "mix.yaml")
    with pytest.raises(gpuaug.SettingsError, match=r"Plain shards go to gpuaug\.Dataset"):
        open_source(root / "a" / "0.tar")


def test_inspect_shows_the_tree_with_effective_weights(root, small, capsys, monkeypatch):
    monkeypatch.setattr("gpuaug.cli.inspect._MASK_STEPS", 1)
    text = f"{V2}  train:\n    blend: [{{path: mix.yaml, weight: 4}}, {{path: {small}}}]"
    top = str(write(root / "top.yaml", text.encode()))
    assert main(["inspect", top]) == 0
    lines = capsys.readouterr().out.replace(f"{root}/", "").splitlines()
    assert lines[:6] == [
        "  Weight        Samples      Per epoch  Source",
        " 100.00%             53             53  top.yaml",
        "  80.00%             30             42    mix.yaml",
        "  60.00%             10             32      a (lang=en)",
        "  20.00%             20             11      b (aux notes)",
        f"  20.00%             23             11    {small}",
    ]
    assert main(["inspect", str(root / "mix.yaml"), "--split", "val", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [part["weight"] for part in report["blend"]["parts"]] == [0.5, 0.5]
    assert report["shards"] == [{"path": f"{root}/{n}/2.tar", "samples": 5} for n in "ab"]
    assert report["members"] == {"txt": 10, "json": 10}
