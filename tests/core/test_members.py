import io
import json

import numpy as np
import pytest

import gpuaug
from tests.support.blends import prepare, texts
from tests.support.shards import encode, load, picture, samples, tar, write

JPEG = encode(picture(0))


@pytest.fixture
def shard(tmp_path):
    def build(**members):
        named = [(f"a.{name}", data) for name, data in ({"jpg": JPEG} | members).items()]
        return write(tmp_path / "one.tar", tar(named))

    return build


@pytest.mark.parametrize(
    "saved",
    [
        *(
            text.encode()
            for text in ["17\n", " 17 \r\n\r\n", "017", "+17", "17.0", '"17"', "17\x1a"]
        ),
        "17\r\n".encode("utf-8-sig"),
        b"1.700000000000000000e+01\n",
    ],
)
def test_a_label_is_read_however_it_was_saved(shard, saved):
    assert samples(shard(cls=saved)) == [("a", 17)]


@pytest.mark.parametrize(
    "saved", [b"", b"cat", b"1.5", b"1 2", b"1\n2", b"1,700", b"1_7", b"nan", b"9" * 20]
)
def test_anything_else_is_no_label(shard, saved):
    with pytest.raises(gpuaug.DataError, match=r"'a' has the label .* not a whole number"):
        samples(shard(cls=saved))


def test_a_missing_label_is_ignored_by_auto_and_refused_by_cls(shard):
    assert samples(shard()) == samples(shard(cls=b"cat"), label=None) == [("a", -100)]
    with pytest.raises(gpuaug.DataError, match=r"has no \.cls member, only \.jpg"):
        samples(shard(), label="cls")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_and_text_in_utf_8(shard, encoding):
    document = {"note": "café", "class": {"id": "12"}}
    saved = json.dumps(document, ensure_ascii=False).encode(encoding)
    path = shard(json=saved, txt="café".encode(encoding))
    (batch,) = load(path, label="json:class.id", fields=("txt", "json"))
    assert (batch.labels.item(), batch.fields) == (12, {"txt": ["café"], "json": [document]})


def test_other_fields_are_arrays_or_bytes_and_never_unpickled(shard):
    def npy(array):
        np.save(file := io.BytesIO(), array)
        return file.getvalue()

    (batch,) = load(shard(npy=npy(np.arange(3)), pkl=b"\x80"), fields=("npy", "pkl"))
    assert (batch.fields["npy"][0].tolist(), batch.fields["pkl"]) == ([0, 1, 2], [b"\x80"])
    with pytest.raises(gpuaug.DataError, match=r"\.npy member that cannot be read"):
        samples(shard(npy=npy(np.array([{}]))), fields="npy")


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [
        (b'{"id": 1}', r"no field 'label' .* \['id'\]"),
        (b"{", "cannot be read"),
        (b'{"label": null}', "None"),
    ],
)
def test_wrong_json_is_named(shard, saved, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        samples(shard(json=saved), label="json:label")


def test_a_label_function_gets_the_record(shard):
    path = shard(txt=b"four")
    assert samples(path, label=lambda r: len(r["txt"]) + len(r.key + r["__key__"])) == [("a", 6)]
    with pytest.raises(gpuaug.DataError, match="KeyError") as caught:
        samples(path, label=lambda record: record["cls"])
    assert isinstance(caught.value.__cause__, KeyError)


def test_image_chooses_among_several(shard):
    path = shard(**{"seg.png": encode(picture(0, 9, 7), "PNG")})
    with pytest.raises(gpuaug.DataError, match="several images"):
        samples(path)
    for name, box in ("jpg", [0, 0, 48, 64]), ("webp;seg.png", [0, 0, 9, 7]):
        assert next(iter(load(path, image=name))).boxes.tolist() == [box]


def test_a_dot_in_the_name_does_not_hide_the_label(tmp_path):
    path = write(tmp_path / "a.tar", tar([("cat.v2.JPG", JPEG), ("cat.v2.cls", b"3")]))
    assert samples(path) == [("cat", 3)]


@pytest.mark.parametrize("way", ["targets", "cooker", "field map"])
def test_json_is_parsed_once_however_many_fields_are_taken(tmp_path, monkeypatch, way):
    document = {f"f{n}": n for n in range(20)}
    saved = json.dumps(document).encode()
    path = write(tmp_path / "0.tar", tar([("a.json", saved)]))
    field_map = json.dumps({"field_map": {name: f"json[{name}]" for name in document}})
    prepare(tmp_path, [1], "split_parts: {train: [0.tar]}", field_map)
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda data: parsed.append(data) or loads(data))
    if way == "targets":
        targets = {f"json:{name}": gpuaug.Values() for name in document}
        (batch,) = texts(path, targets=targets, label="json:f3", fields="json")
        found = [value.item() for value in batch.targets.values()]
    elif way == "cooker":
        cooker = gpuaug.Cooker(lambda sample, _: [sample["json"][name] for name in document])
        (found,) = next(iter(texts(path, cookers=[cooker]))).samples
    else:
        (batch,) = texts(gpuaug.open_source(tmp_path), fields=list(document), label=None)
        found = [value for (value,) in batch.fields.values()]
    assert found == list(range(20))
    assert parsed.count(saved) == 1


def test_a_name_that_comes_twice_among_many_is_refused(tmp_path):
    members = [(f"a.{n}.txt", b"%d" % n) for n in [*range(20), 7]]
    path = write(tmp_path / "a.tar", tar(members))
    assert next(iter(texts(path, fields="19.txt"))).fields == {"19.txt": ["19"]}
    with pytest.raises(gpuaug.DataError, match=r"more than one \.7\.txt"):
        list(texts(path, fields="7.txt"))
