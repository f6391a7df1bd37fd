"""fields="json:FIELD" takes one value of a sample's JSON."""

import json

import pytest

import gpuaug
from tests.support.shards import encode, load, picture, tar, write

DOCUMENTS = [
    {"caption": "a dog", "class": 3, "size": {"width": 12}, "score": 0.5},
    {"caption": "ein Bär", "class": 4, "size": {"width": 13}, "score": 1},
]


@pytest.fixture(params=["json", "meta.json"])
def shard(request, tmp_path):
    members = []
    for key, document in enumerate(DOCUMENTS):
        text = json.dumps(document, ensure_ascii=False).encode("utf-8-sig")
        members += [(f"{key}.jpg", encode(picture(0, 8, 12))), (f"{key}.{request.param}", text)]
    return write(tmp_path / "a.tar", tar(members))


def test_fields_labels_and_targets_share_one_parse_of_the_json(shard, monkeypatch):
    parsed = []
    loads = json.loads

    def counted(text, **options):
        if isinstance(text, bytes) and b"caption" in text:
            parsed.append(text)
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", counted)
    fields = "json:caption", "json:size.width"
    targets = {"json:score": gpuaug.Values()}
    (batch,) = load(shard, transform=[], fields=fields, label="json:class", targets=targets)
    assert batch.fields == {"json:caption": ["a dog", "ein Bär"], "json:size.width": [12, 13]}
    assert batch.labels.tolist() == [3, 4]
    assert len(parsed) == 2


def test_a_misspelt_field_is_named_beside_those_that_exist(shard):
    with pytest.raises(gpuaug.DataError, match=r"no field 'captoin' .*'caption'.*Check fields="):
        list(load(shard, transform=[], fields="json:captoin", label=None))


def test_a_field_needs_a_name(shard):
    with pytest.raises(gpuaug.SettingsError, match="json:FIELD"):
        gpuaug.Dataset(shard, 2, fields="json:")
