"""The loaders' race is fair: peers do the same work, and their waves are timed whole."""

import contextlib
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import contenders, gpu_report, loaders, timing
from tests.support.shards import encode, picture, tar, write

CPU = torch.device("cpu")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def waves(clock, workers, seconds, stall=0):
    """A DataLoader whose workers take `seconds` for a batch of one sample, and work two ahead.

    The first batch takes `stall` seconds more to reach the device.
    """
    ready = [[seconds, 2 * seconds] for _ in range(workers)]
    for number, queue in enumerate(itertools.cycle(ready)):
        clock.now = max(clock.now, queue.pop(0))
        queue.append(max(clock.now, queue[-1]) + seconds)
        clock.now += 0 if number else stall
        yield [0]


@pytest.mark.parametrize("stall", [0, 30])
@pytest.mark.parametrize("workers", [1, 2, 7, 26, 64])
@pytest.mark.parametrize("seconds", [0.01, 3])
def test_the_report_finds_the_true_rate_of_many_workers(
    clock, monkeypatch, small, workers, seconds, stall
):
    (part,) = [part for part in gpu_report.parts(None) if part.title == "Loaders"]
    options = loaders.parse([*part.arguments[2:], "--threads", str(workers)])
    monkeypatch.setattr(loaders, "webdataset", lambda *_: waves(clock, workers, seconds, stall))
    monkeypatch.setattr(loaders, "dali_name", lambda: None)
    (peer,) = [one for one in loaders.tables(options, CPU)["Whole pipeline"] if one.is_peer]
    assert loaders.measure(peer, [str(small)], CPU, options) == pytest.approx(workers / seconds)


def test_a_slow_loader_is_stopped_at_the_first_whole_wave_past_the_limit(clock):
    assert timing.rate(waves(clock, 4, 3), 0, 1000, CPU, workers=4, seconds=7) == 4 / 3
    assert clock.now == (3 + 3) * 3


def test_with_a_gpu_the_peers_that_decode_there_are_in_the_race(monkeypatch):
    monkeypatch.setattr(loaders, "dali_name", lambda: "DALI")
    (on_gpu,), (on_cpu,) = (
        loaders.tables(loaders.parse([]), torch.device(name)).values() for name in ("cuda", "cpu")
    )
    assert {contenders.dali, contenders.torchvision} <= {one.batches for one in on_gpu}
    assert contenders.torchvision not in {one.batches for one in on_cpu}


def test_a_loader_that_fails_is_named_and_the_others_keep_their_figures(
    clock, monkeypatch, capsys, small
):
    def broken(*_):
        raise RuntimeError("planted")

    field = [
        loaders.Contender("Broken", broken),
        loaders.Contender("gpuaug", lambda *_: waves(SimpleNamespace(now=0), 1, 1)),
        loaders.Contender("Peer", lambda *_: waves(SimpleNamespace(now=0), 1, 1)),
    ]
    ticks = itertools.count()
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(timing, "shards", lambda _: contextlib.nullcontext([str(small)]))
    monkeypatch.setattr(loaders, "tables", lambda *_: {"Race": field})
    with pytest.raises(SystemExit, match=r"These failed: Broken\."):
        loaders.main(["--rounds", "2", "--device", "cpu"])
    printed = capsys.readouterr().out
    assert printed.count("RuntimeError: planted") == 1
    assert "| gpuaug | 1 | 1.00x | 1.00 to 1.00 |" in printed


@pytest.mark.filterwarnings("ignore:.*(fork|deprecated)")
@pytest.mark.parametrize("name", ["torchvision", "webdataset", "dali"])
def test_a_peer_crops_flips_and_normalizes_each_photo_by_itself(tmp_path, name):
    if name == "dali":
        pytest.importorskip("nvidia.dali")
    # Red rises to the right, so it shows the crop and the flip. Green and blue are level.
    pixels = np.full((240, 256, 3), (0, 60, 200), np.uint8)
    pixels[..., 0] = np.arange(256)
    photo = encode(Image.fromarray(pixels), quality=100, subsampling=0)
    members = [
        (f"{n}.{kind}", data) for n in range(8) for kind, data in [("cls", b"0"), ("jpg", photo)]
    ]
    shard = write(tmp_path / "ramp.tar", tar(members))
    with contextlib.closing(getattr(contenders, name)([str(shard)], 32, 1, CPU)) as batches:
        images = np.stack([np.array(image.numpy()) for image in as_tensors(next(batches))])
    assert images.shape == (32, 3, 224, 224) and images.dtype == np.float32
    levels = 255 * (np.moveaxis(images, 1, -1) * contenders.STD + contenders.MEAN)
    assert np.abs(levels[..., 1:] - (60, 200)).max() < 3
    rises = levels[:, 0, -1, 0] - levels[:, 0, 0, 0]
    assert rises.min() < -50 and rises.max() > 50
    assert np.ptp(np.abs(rises)) > 50


def as_tensors(batch):
    return [torch.from_dlpack(batch[i]) for i in range(len(batch))]


@pytest.mark.parametrize(
    ("mode", "format", "kept"),
    [("RGB", "JPEG", True), ("L", "JPEG", True), ("CMYK", "JPEG", False), ("RGB", "PNG", False)],
)
def test_only_what_nvjpeg_refuses_is_converted_for_it(mode, format, kept):
    data = encode(picture(0).convert(mode), format)
    given = contenders.for_nvjpeg(data)
    assert (given == data) == kept
    with Image.open(io.BytesIO(given)) as image:
        assert (image.format, image.mode) == ("JPEG", mode if kept else "RGB")
