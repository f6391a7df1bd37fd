"""gpuaug index --seek."""

import shutil

from gpuaug.cli import main
from tests.decode.test_seek import epochs, stored
from tests.support.references import assert_same
from tests.support.shards import photo_shard


def index(capsys, *arguments):
    status = main(["index", "--seek", *map(str, arguments)])
    return status, "".join(capsys.readouterr())


def test_training_finds_the_indexes_and_a_second_run_does_what_is_left(synthetic, tmp_path, capsys):
    folder = sorted(synthetic[0].parent.iterdir())
    status, said = index(capsys, *synthetic, "--cache-dir", tmp_path)
    assert status == 0 and "16 of 16 samples" in said and "(16 examined now)" in said
    assert sorted(synthetic[0].parent.iterdir()) == folder
    before = stored(tmp_path)
    assert_same(epochs(synthetic, cache_dir=tmp_path)[0], epochs(synthetic, seek_index=False)[0])
    assert stored(tmp_path) == before

    path, (content, _) = next(iter(before.items()))
    path.write_bytes(content[:-100])  # As a run that was killed leaves it.
    assert "(1 examined now)" in index(capsys, *synthetic, "--cache-dir", tmp_path)[1]
    assert path.read_bytes() == content


def test_samples_that_cannot_have_one_are_counted_and_a_manifest_is_optional(tmp_path, capsys):
    shard = photo_shard(tmp_path / "a.tar", range(3), bad={1})
    status, said = index(capsys, shard, "--output", tmp_path / "all.gpuaug")
    assert status == 0 and "0 of 3 samples" in said and "Wrote" in said
    assert index(capsys, tmp_path / "all.gpuaug")[0] == 0


def test_a_cache_without_room_is_an_error(synthetic, tmp_path, capsys, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=100 << 30, free=1 << 30)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    status, said = index(capsys, *synthetic, "--cache-dir", tmp_path)
    assert status == 1 and "Cannot keep seek indexes" in said
