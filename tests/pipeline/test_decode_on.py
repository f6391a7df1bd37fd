"""decode_on="device" gives the batches of decode_on="host", from every source of JPEG bytes."""

import gzip
import pickle
from functools import cache

import numpy as np
import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.core.values import payloads
from gpuaug.pipeline import decode_choice, jpeg_self_test
from gpuaug.sources.shards.paths import find_shards
from tests.conftest import GPU
from tests.support.jpegs import indexable, scan_start, small, tiny, turned, with_spare_bytes
from tests.support.mutants import plant
from tests.support.references import assert_same
from tests.support.shards import encode, load, picture, tar, write

CROP = [gpuaug.RandomResizedCrop(16), gpuaug.RandomHorizontalFlip()]
FOR_THE_DEVICE = [tiny(0, subsampling=0), tiny(1, optimize=True), turned(tiny(2), 6)]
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
    padded = [gpuaug.RandomCrop(26, 6), gpuaug.Resize(8)]
    views = gpuaug.Views([*CROP, gpuaug.ColorJitter(0.4, 0.4)], padded)
    assert on_device(shard(tmp_path, MIXED), on_kernel, transform=views) == 3


@pytest.mark.kernel
def test_real_photos(real, on_kernel):
    shards = find_shards([real])[: None if GPU else 1]
    steps, rows = [gpuaug.RandomResizedCrop(32)], 4 if not GPU else 250
    found = on_device(shards, on_kernel, rows, transform=steps, drop_last=True, steps_per_epoch=1)
    assert found == rows


@pytest.mark.kernel
@pytest.mark.parametrize(
    "kind", ["compressed", "folder", "files", "lmdb", "map-style", "blend", "no index", "cooked"]
)
def test_every_source_of_jpeg_bytes_is_served_and_no_seek_index_is_made(tmp_path, on_kernel, kind):
    files, settings = [indexable(tiny(n)) for n in range(2)], {}
    source = shard(tmp_path, files)
    (tmp_path / "photos").mkdir()
    paths = [write(tmp_path / "photos" / f"{n}.JPEG", data) for n, data in enumerate(files)]
    if kind == "compressed":
        source = write(tmp_path / "b.tar.gz", gzip.compress((tmp_path / "a.tar").read_bytes()))
    elif kind == "folder":
        source = gpuaug.ImageFolder(tmp_path / "photos")
    elif kind == "files":
        source = gpuaug.Files(paths)
    elif kind == "lmdb":
        pytest.importorskip("lmdb")
        source = gpuaug.Lmdb.write(tmp_path / "a.mdb", [(data, 3) for data in files])
    elif kind == "map-style":
        source = [(data, 3) for data in files]
    elif kind == "blend":
        source = gpuaug.Blend([[(files[0], 3)], gpuaug.InMemory(files[1:], [3])])
    else:
        settings = {"seek_index": False} if kind == "no index" else {"provenance": True}
    settings |= {"transform": CROP, **on_kernel}
    with load(source, 2, decode_on="device", cache_dir=tmp_path / "cache", **settings) as data:
        assert_same(list(data), list(load(source, 2, decode_on="host", **settings)))
    assert data.stats()["device_decodes"] == 2
    indexes = [path for path in tmp_path.glob("cache/seek/*") if path.is_file()]
    assert not any(path.read_bytes()[-100:].strip(b"\0") for path in indexes)


@pytest.mark.kernel
def test_a_large_batch_goes_in_chunks(monkeypatch, tmp_path, on_kernel):
    from gpuaug.kernels import jpeg

    files = [tiny(n) for n in range(5)] + FOR_THE_HOST
    assert load(shard(tmp_path, files), decode_on="device", **on_kernel).decode_on == "device"
    decode, chunks = jpeg.decode, []
    monkeypatch.setattr(
        jpeg, "decode", lambda *a, **k: chunks.append(k["chunk"]) or decode(*a, **k)
    )
    monkeypatch.setattr(payloads, "CHUNK_BLOCKS", 40)
    assert on_device(shard(tmp_path, files), on_kernel, transform=gpuaug.Resize((8, 8))) == 5
    assert chunks == [slice(0, 3), slice(3, 5)]


@pytest.mark.kernel
def test_payloads_beyond_the_slot_go_in_several_uploads(tmp_path, on_kernel):
    files = [tiny(0), FOR_THE_HOST[1], tiny(1)]
    assert on_device(shard(tmp_path, files), on_kernel, slot_bytes=1) == 2


def damaged():
    """The host sees nothing wrong with the first two before it decodes them."""
    whole = tiny(0, subsampling=0)
    scan = scan_start(whole)
    restarts = tiny(0, subsampling=0, restart_marker_blocks=1)
    return {
        "a hole": whole[: scan + 2] + whole[-6:],
        "a wrong restart marker": restarts.replace(b"\xff\xd1", b"\xff\xd5"),
        "cut short": whole[:-12],
        "no quantisation tables": whole.replace(b"\xff\xdb", b"\xff\xfe"),
    }


@pytest.mark.kernel
@pytest.mark.parametrize("settings", [{}, {"slot_bytes": 1}, {"provenance": True}], ids=str)
def test_damage_gives_the_hosts_errors_and_the_hosts_stand_ins(tmp_path, on_kernel, settings):
    path = shard(tmp_path, [*damaged().values(), tiny(1)])
    errors = []
    settings = settings | {"on_error": lambda error: errors.append(str(error)) or True}
    assert on_device(path, on_kernel, threads=2, **settings) == 1
    assert len(errors) == 8 and errors[:4] == errors[4:]


@pytest.mark.kernel
@pytest.mark.parametrize("later", ["a hole", "cut short"])
def test_of_several_bad_samples_the_first_is_raised_before_its_batch(tmp_path, on_kernel, later):
    path = shard(tmp_path, [tiny(1), damaged()["a hole"], damaged()[later]])
    messages = []
    for place in "host", "device":
        with pytest.raises(gpuaug.DataError, match="sample '1' is a truncated JPEG") as raised:
            next(iter(load(path, 3, transform=CROP, decode_on=place, **on_kernel)))
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.kernel
def test_a_bad_sample_is_raised_when_the_slot_holds_the_scans_and_not_their_pixels(
    tmp_path, on_kernel
):
    path = shard(tmp_path, [*(tiny(n) for n in range(7)), b"no image"])
    settings = {"transform": gpuaug.Resize((8, 8)), "slot_bytes": 13_500, "threads": 1, **on_kernel}
    with pytest.raises(gpuaug.DataError, match="sample '7' is not an image"):
        next(iter(load(path, 8, decode_on="device", **settings)))


@pytest.mark.kernel
def test_with_a_step_that_is_not_fused_the_host_decodes_and_says_so(tmp_path, on_kernel):
    data = load(shard(tmp_path, [tiny(0)]), decode_on="device", **on_kernel)
    assert data.decode_on == "device"
    data.transform = [*CROP, gpuaug.PerImage(np.copy, "numpy")]
    list(data)
    assert (data.decode_on, data.stats()["device_batches"]) == ("host", 0)


@pytest.mark.kernel
def test_a_good_jpeg_that_the_device_doubts_is_decoded_by_the_host(tmp_path, on_kernel):
    path = shard(tmp_path, [tiny(0), with_spare_bytes(tiny(1)), tiny(2)])
    settings = {"transform": [*CROP, gpuaug.ColorJitter(contrast=0.5)], **on_kernel}
    data = load(path, 3, decode_on="device", **settings)
    assert_same(list(data), list(load(path, 3, decode_on="host", **settings)))
    stats = data.stats()
    assert (stats["device_batches"], stats["device_decodes"], stats["handed_back"]) == (1, 2, 1)


@pytest.mark.kernel
def test_a_sample_whose_target_is_bad_gets_its_substitutes_pixels(tmp_path, on_kernel):
    sizes = (16, 24), (9, 9), (16, 24)
    members = [(f"{n}.jpg", tiny(n)) for n in range(3)]
    members += [
        (f"{n}.seg.png", encode(picture(n, *s).convert("L"), "PNG")) for n, s in enumerate(sizes)
    ]
    path = write(tmp_path / "a.tar", tar(sorted(members)))
    settings = {"targets": {"seg.png": gpuaug.LabelMap()}, "image": "jpg", "on_error": "skip"}
    assert on_device(path, on_kernel, **settings) == 2


@pytest.mark.kernel
def test_a_state_resumes_across_the_two(tmp_path, on_kernel):
    path = shard(tmp_path, [tiny(n) for n in range(4)])
    host, device = (
        load(path, 2, transform=CROP, shuffle=True, decode_on=place, **on_kernel)
        for place in ("host", "device")
    )
    batches = iter(host)
    next(batches)
    device.load_state_dict(host.state_dict())
    assert_same(list(pickle.loads(pickle.dumps(device))), list(batches))


@pytest.fixture
def untested_device(monkeypatch):
    for name in "_self_test_failure", "_warn_once":
        monkeypatch.setattr(decode_choice, name, cache(getattr(decode_choice, name).__wrapped__))


@pytest.mark.kernel
@pytest.mark.parametrize("fault", ["wrong pixels", "does not compile"])
def test_a_device_that_fails_the_self_test_is_not_used(
    monkeypatch, tmp_path, caplog, on_kernel, untested_device, fault
):
    from gpuaug.kernels import jpeg_colour

    if fault == "wrong pixels":
        plant(monkeypatch, tmp_path, jpeg_colour, "convert", "8 - odd", "7 + odd")
    else:
        monkeypatch.setattr(jpeg_self_test, "decode_on_device", lambda *_, **__: 1 / 0)
    for _ in range(2):
        assert on_device(shard(tmp_path, MIXED), on_kernel) == 0
    (warning,) = caplog.messages
    assert "JPEGs stay on the host" in warning
    assert ("differ for 4:2:0" if fault == "wrong pixels" else "ZeroDivisionError") in warning


@pytest.mark.kernel
def test_auto_begins_on_the_host(tmp_path, on_kernel):
    data = load(shard(tmp_path, MIXED), **on_kernel)
    list(data)
    assert (data.decode_on, data.stats()["device_decodes"]) == ("host", 0)


@pytest.mark.parametrize("where", [{"backend": "cpu", "device": None}, {"device": "cpu"}])
def test_the_torch_backend_is_refused_with_the_reason(tmp_path, where):
    with pytest.raises(gpuaug.SettingsError, match='Triton kernels, and the backend here is "cpu'):
        load(shard(tmp_path, MIXED), decode_on="device", **where)
    with pytest.raises(gpuaug.SettingsError, match="decode_on must be"):
        load(shard(tmp_path, MIXED), decode_on="gpu", **where)


@pytest.mark.kernel
def test_bench_takes_the_option(tmp_path, capsys, on_kernel):
    path = shard(tmp_path, [tiny(0)])
    options = ["bench", str(path), "--decode-on", "device", "--seconds", "1", "--size", "96"]
    assert main([*options, "--backend", "triton", "--device", on_kernel["device"]]) == 0
    assert "On device   0 " not in (output := capsys.readouterr().out) and "On device" in output
    assert main([*options, "--backend", "cpu"]) == 1
    assert "or --decode-on host" in capsys.readouterr().err
