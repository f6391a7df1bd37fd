"""What `repr` says of sources and blends."""

import gpuaug
from tests.support.shards import encode, picture


def test_a_source_says_what_it_is(tmp_path):
    (tmp_path / "cat").mkdir()
    assert repr(gpuaug.ImageFolder(tmp_path)) == f"ImageFolder('{tmp_path}')"
    assert repr(gpuaug.Lmdb.write(tmp_path / "a.mdb", [])) == f"Lmdb('{tmp_path}/a.mdb')"
    assert repr(gpuaug.InMemory([encode(picture(0))] * 2)) == "<InMemory: 2 images, no labels>"


def test_a_blend_shows_its_parts_and_no_secret():
    signed = "https://me:secret@example.invalid/a.tar?token=secret"
    web = gpuaug.Part([signed, signed], weight=3, aux={"masks": "pipe:get --key secret b.tar"})
    assert repr(web) == (
        "Part(['https://***@example.invalid/a.tar?***', ... 1 more], weight=3.0, "
        "aux={'masks': 'pipe:get ... b.tar'})"
    )
    assert repr(gpuaug.Blend(["a.tar"] * 6)).endswith("Part('a.tar'), ... 2 more])")
    assert "secret" not in repr(gpuaug.Blend([gpuaug.Blend([web]), f"/a.tar::{signed}"]))
