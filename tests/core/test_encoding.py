"""`encoding=` reaches every place where text is decoded."""

import json

import pytest

import gpuaug
from tests.support.blends import prepare, texts
from tests.support.shards import tar, write

CAT = "一只猫坐在窗台上"
MAPPED = """
__module__: megatron.energon
__class__: TextWebdataset
field_map: {text: "json[note]"}
"""


def shard(folder, encoding, text=CAT):
    saved = {"txt": text, "json": json.dumps({"note": text}, ensure_ascii=False), "cls": "17"}
    members = [(f"{n}.{name}", saved[name].encode(encoding)) for n in range(3) for name in saved]
    return write(folder / "0.tar", tar(members))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gbk", CAT), ("shift_jis", "窓辺の猫"), ("cp1251", "кошка"), ("utf-16-be", CAT)],
)
def test_fields_and_labels(tmp_path, caplog, encoding, text):
    (batch,) = texts(shard(tmp_path, encoding, text), fields=("txt", "json"), encoding=encoding)
    assert batch.fields == {"txt": [text] * 3, "json": [{"note": text}] * 3}
    assert batch.labels.tolist() == [17] * 3
    assert not caplog.messages


def test_cookers_stores_and_field_maps(tmp_path):
    shard(tmp_path, "gbk")
    prepare(tmp_path, [3], "split_parts: {train: [0.tar]}", MAPPED)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_bytes(CAT.encode("gbk"))

    def cook(sample, context):
        lazy = context.aux("notes").lazy("a.txt")
        return [sample["txt"], sample["text"], context.primary["1.txt"], lazy.get()]

    source = gpuaug.Part(gpuaug.open_source(tmp_path), aux={"notes": tmp_path / "notes"})
    (batch,) = texts(source, cookers=[gpuaug.Cooker(cook)], encoding="gbk")
    assert batch.samples == [[CAT] * 4] * 3


@pytest.mark.parametrize("encoding", [None, "utf-8", "UTF8"])
def test_utf_8_may_have_a_byte_order_mark(tmp_path, encoding):
    (batch,) = texts(shard(tmp_path, "utf-8-sig"), fields=("txt", "json"), encoding=encoding)
    assert batch.fields == {"txt": [CAT] * 3, "json": [{"note": CAT}] * 3}
    assert batch.labels.tolist() == [17] * 3


@pytest.mark.parametrize(
    ("encoding", "field"),
    [("cp1252", "txt"), ("cp1252", "json"), ("utf-16", "txt"), ("utf-16", "cls")],
)
def test_no_other_encoding_is_guessed(tmp_path, encoding, field):
    path = shard(tmp_path, encoding, "café")
    with pytest.raises(gpuaug.DataError, match=rf"0\.tar: sample '0' has a \.{field} .* encoding="):
        list(texts(path, fields=field, label=None, shuffle=False))
    (batch,) = texts(path, fields=field, encoding=encoding)
    assert batch.fields[field][0] == {"txt": "café", "json": {"note": "café"}, "cls": 17}[field]


def test_json_tells_its_own_encoding(tmp_path):
    (batch,) = texts(shard(tmp_path, "utf-16"), fields="json", label=None)
    assert batch.fields["json"] == [{"note": CAT}] * 3


def test_a_description_in_another_encoding_is_refused(tmp_path):
    text = f"datasets:\n  - name: café\n    shards: {shard(tmp_path, 'utf-8')}\n"
    with pytest.raises(gpuaug.SettingsError, match=r"a\.yaml: line 2 is not UTF-8 text\. Save"):
        gpuaug.open_source(write(tmp_path / "a.yaml", text.encode("cp1252")))
    source = gpuaug.open_source(write(tmp_path / "a.yaml", text.encode("utf-8-sig")))
    (batch,) = texts(source, cookers=[gpuaug.Cooker(lambda sample, _: sample.subflavors["name"])])
    assert batch.samples == ["café"] * 3


def test_with_it_there_is_no_fallback(tmp_path):
    with pytest.raises(gpuaug.DataError, match=r"\.txt member that cannot be read as UTF-8"):
        list(texts(shard(tmp_path, "gbk"), fields="txt", encoding="utf-8"))


@pytest.mark.parametrize("encoding", ["klingon", "base64", "", 8, b"gbk"])
def test_a_wrong_encoding_is_refused_at_once(encoding):
    with pytest.raises(gpuaug.SettingsError, match="encoding must name"):
        texts([{"txt": b""}], encoding=encoding)
