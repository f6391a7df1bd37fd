"""decode_on="device" gives the batches of decode_on="host", from every source of JPEG bytes."""

import logging
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.core import payloads
from gpuaug.decode.base import DecodePath
from gpuaug.pipeline import device_decoding, jpeg_self_test
from gpuaug.pipeline.stats import Seconds
from gpuaug.sources.shards.paths import find_shards
from tests.conftest import GPU
from tests.support.jpegs import indexable, small, turned
from tests.support.mutants import plant
from tests.support.references import assert_same
from tests.support.shards import encode, load, picture, tar, write

CROP = [gpuaug.RandomResizedCrop(16), gpuaug.RandomHorizontalFlip()]
FOR_THE_DEVICE = [small(0, subsampling=0), small(1, optimize=True), turned(small(2), 6)]
FOR_THE_HOST = [small(3, progressive=True), encode(picture(4), "PNG")]
MIXED = [FOR_THE_DEVICE[0], *FOR_THE_HOST, *FOR_THE_DEVICE[1:]]
COUNTERS = "seek_decodes", "ordinary_decodes", "cache_hits"


def shard(folder, files):
    members = [(f"{i}.jpg", file) for i, file in enumerate(files)]
    return write(
        folder / "a.tar", tar(sorted(members + [(f"{i}.cls", b"7") for i in range(len(files))]))
    )


def on_device(source, place, batch_size=8, **settings):
    """The rows that the device decoded, of an epoch that equals the host's."""
    settings = {"transform": CROP, **place, **settings}
    data = load(source, batch_size, decode_on="device", **settings)
    batches, stats = list(data), data.stats()
    assert_same(batches, list(load(source, batch_size, decode_on="host", **settings)))
    assert sum(stats[name] for name in COUNTERS) == sum(len(batch.valid) for batch in batches)
    return stats["device_decodes"]


@pytest.mark.kernel
def test_padded_and_recoloured_views_of_mixed_formats_share_a_batch(tmp_path, on_kernel):
    padded = [gpuaug.RandomCrop(50, 12), gpuaug.Resize(8)]
    views = gpuaug.Views([*CROP, gpuaug.ColorJitter(0.4, 0.4)], padded)
    assert on_device(shard(tmp_path, MIXED), on_kernel, transform=views) == 3


@pytest.mark.kernel
def test_real_photos(real, on_kernel):
    shards = find_shards([real])[: None if GPU else 1]  # The interpreter takes a second for each.
    steps, rows = [gpuaug.RandomResizedCrop(32)], 16 if not GPU else 250
    found = on_device(shards, on_kernel, rows, transform=steps, drop_last=True, steps_per_epoch=1)
    assert found >= 0.9 * rows


@pytest.mark.kernel
@pytest.mark.parametrize("kind", ["folder", "memory", "blend", "no index", "cooked"])
def test_every_source_of_jpeg_bytes_gains(tmp_path, on_kernel, kind):
    files, settings = [small(n, 16, 24, quality=5) for n in range(2)], {}
    source = shard(tmp_path, files)
    if kind == "folder":
        (tmp_path / "photos").mkdir()
        for number, data in enumerate(files):
            write(tmp_path / "photos" / f"{number}.JPEG", data)
        source = gpuaug.ImageFolder(tmp_path / "photos")
    elif kind == "memory":
        source = gpuaug.InMemory(files)
    elif kind == "blend":
        source = gpuaug.Blend([[(files[0], 3)], gpuaug.InMemory(files[1:])])
    else:
        settings = {"seek_index": False} if kind == "no index" else {"provenance": True}
    assert on_device(source, on_kernel, cache_dir=tmp_path / "cache", **settings) == 2
    kept = any(path.stat().st_size for path in tmp_path.glob("cache/seek/*"))
    assert kept == (kind in ("folder", "cooked"))


@pytest.mark.kernel
def test_a_large_batch_goes_in_chunks_of_five_launches(monkeypatch, tmp_path, on_kernel):
    from gpuaug.kernels import jpeg

    files = [small(n, 16, 24, quality=5) for n in range(5)] + FOR_THE_HOST
    assert load(shard(tmp_path, files), decode_on="device", **on_kernel).decode_on == "device"
    decode, chunks = jpeg.decode, []
    monkeypatch.setattr(jpeg, "decode", lambda *a, **k: chunks.append(len(a[1])) or decode(*a, **k))
    monkeypatch.setattr(payloads, "CHUNK_BLOCKS", 450)
    assert on_device(shard(tmp_path, files), on_kernel) == 5
    assert chunks == [3, 2]


@pytest.mark.kernel
def test_payloads_beyond_the_slot_go_in_several_uploads(tmp_path, on_kernel):
    files = [small(0, 16, 24, quality=5), FOR_THE_HOST[1], small(1, 16, 24, quality=5)]
    assert on_device(shard(tmp_path, files), on_kernel, slot_bytes=1) == 2


@pytest.mark.kernel
def test_damage_gives_the_hosts_errors_and_the_hosts_stand_ins(tmp_path, on_kernel):
    whole = encode(picture(0, 40, 56), quality=40)
    files = [whole[:-200], whole[:700] + whole[900:], whole.replace(b"\xff\xdb", b"\xff\xfe")]
    path = shard(tmp_path, [*map(indexable, files), small(1, 16, 24, quality=5)])
    errors = []
    settings = {"on_error": lambda error: errors.append(str(error)) or True, "threads": 1}
    assert on_device(path, on_kernel, **settings) == 4
    assert len(errors) == 6 and errors[:3] == errors[3:]


@pytest.mark.kernel
def test_a_state_resumes_across_the_two(tmp_path, on_kernel):
    path = shard(tmp_path, [small(n, 16, 24, quality=5) for n in range(4)])
    host, device = (
        load(path, 2, transform=CROP, shuffle=True, decode_on=place, **on_kernel)
        for place in ("host", "device")
    )
    batches = iter(host)
    next(batches)
    device.load_state_dict(host.state_dict())
    assert_same(list(pickle.loads(pickle.dumps(device))), list(batches))


@pytest.fixture
def untested_device():
    device_decoding._is_exact.cache_clear()
    yield
    device_decoding._is_exact.cache_clear()


@pytest.mark.kernel
@pytest.mark.parametrize("fault", ["wrong pixels", "does not compile"])
def test_a_device_that_fails_the_self_test_is_not_used(
    monkeypatch, tmp_path, caplog, on_kernel, untested_device, fault
):
    from gpuaug.kernels import jpeg_colour

    if fault == "wrong pixels":
        plant(monkeypatch, tmp_path, jpeg_colour, "convert", "8 - odd", "7 + odd")
    else:
        monkeypatch.setattr(jpeg_self_test, "decode_on_device", lambda *args: 1 / 0)
    for _ in range(2):
        assert on_device(shard(tmp_path, MIXED), on_kernel) == 0
    (warning,) = caplog.messages
    assert "JPEGs stay on the host" in warning
    assert ("differ for 4:2:0" if fault == "wrong pixels" else "ZeroDivisionError") in warning


@pytest.mark.kernel
def test_auto_is_the_host(tmp_path, on_kernel):
    data = load(shard(tmp_path, MIXED), **on_kernel)
    list(data)
    assert (data.decode_on, data.stats()["device_decodes"]) == ("host", 0)


@pytest.mark.parametrize("where", [{"backend": "torch", "device": None}, {"device": "cpu"}])
def test_the_torch_backend_is_refused_with_the_reason(tmp_path, where):
    with pytest.raises(
        gpuaug.SettingsError, match='Triton kernels, and the backend here is "torch'
    ):
        load(shard(tmp_path, MIXED), decode_on="device", **where)
    with pytest.raises(gpuaug.SettingsError, match="decode_on must be"):
        load(shard(tmp_path, MIXED), decode_on="gpu", **where)


@pytest.mark.kernel
def test_bench_takes_the_option(tmp_path, capsys, on_kernel):
    path = shard(tmp_path, [small(0, 16, 24, quality=5)])
    options = ["bench", str(path), "--decode-on", "device", "--seconds", "1", "--size", "96"]
    assert main([*options, "--backend", "triton", "--device", on_kernel["device"]]) == 0
    assert "On device   0 " not in (output := capsys.readouterr().out) and "On device" in output
    assert main([*options, "--backend", "torch"]) == 1
    assert "or --decode-on host" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("waited", "seconds", "path", "advised"),
    [
        (0.8, (0.1, 1.0, 0.1), DecodePath.CUT, True),
        (0.2, (0.1, 1.0, 0.1), DecodePath.CUT, False),
        (0.8, (1.0, 0.3, 0.1), DecodePath.CUT, False),
        (0.8, (0.1, 1.0, 0.1), DecodePath.HOST_ONLY, False),
    ],
    ids=["waits for JPEGs", "hardly waits", "waits for the disk", "waits for PNGs"],
)
def test_a_run_that_mostly_waits_for_decoding_is_told_once(
    monkeypatch, caplog, waited, seconds, path, advised
):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(device_decoding, "perf_counter", lambda: clock.now)
    device_decoding._advise.cache_clear()
    adviser = device_decoding.Adviser()
    for clock.now in range(100):
        adviser.note(np.full(8, path), Seconds(*seconds), waited)
    told = [r for r in caplog.records if r.levelno == logging.WARNING and "decode_on" in r.message]
    assert len(told) == advised
