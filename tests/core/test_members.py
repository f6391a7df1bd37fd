import io
import json

import numpy as np
import pytest

import gpuaug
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
        *("17\r\n".encode(name) for name in ["utf-8-sig", "utf-16", "utf-32"]),
        "\ufeff17".encode("utf-16-be"),
        b"1.700000000000000000e+01\n",
    ],
)
def test_a_label_is_read_however_it_was_saved(shard, saved):
    assert samples(shard(cls=saved)) == [("a", 17)]


@pytest.mark.parametrize(
    "saved", [b"", b"cat", b"1.5", b"1 2", b"1\n2", b"1,700", b"1_7", b"nan", b"9" * 20, b"\x81"]
)
def test_anything_else_is_no_label(shard, saved):
    with pytest.raises(gpuaug.DataError, match=r"'a' has the label .* not a whole number"):
        samples(shard(cls=saved))


def test_a_missing_label_is_ignored_by_auto_and_refused_by_cls(shard):
    assert samples(shard()) == samples(shard(cls=b"cat"), label=None) == [("a", -100)]
    with pytest.raises(gpuaug.DataError, match=r"has no \.cls member, only \.jpg"):
        samples(shard(), label="cls")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_json_and_text_in_any_encoding(shard, encoding):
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
