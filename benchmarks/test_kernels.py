"""Microbenchmarks of the kernels, or of the CPU backend where there is no GPU.

    pytest benchmarks

Every resize takes the same uint8 photos, already on the device, through the same boxes and flips
to normalized float32 at 224. On the CPU each runs on one thread.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as vision

import gpuaug
from gpuaug.core.philox import RandomKey
from gpuaug.core.system import cuda, machine
from gpuaug.core.values.geometry import Box, shapes_of
from gpuaug.transforms.plan import Plan

DEVICE = machine.device(None)
ROWS = 256 if DEVICE.type == "cuda" else 32
STEPS = [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
MEAN, STD = STEPS[-1].mean, STEPS[-1].std


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def photos():
    pixels = np.random.default_rng(0).integers(0, 256, (ROWS, 375, 500, 3), np.uint8)
    return torch.from_numpy(pixels).to(DEVICE).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def views():
    geometry = Plan(STEPS).draw_geometry(
        shapes_of([(375, 500)] * ROWS), RandomKey(0, 0, 0), np.arange(ROWS)
    )
    seen = geometry.seen[:, 0].tolist()
    return [SimpleNamespace(box=Box(*box), flipped=bool(flipped)) for *box, flipped in seen]


def timed(benchmark, function):
    def finished():
        result = function()
        cuda.synchronize(DEVICE)
        return result

    finished()  # Compiles.
    return benchmark(finished)


def assert_equal_work(images, photos):
    expected = gpuaug.Augment(STEPS)(photos, seed=0)
    assert (images - expected).abs().max() * min(STD) * 255 <= 1.5


@pytest.mark.benchmark(group=f"resize {ROWS} photos on {DEVICE.type}")
class TestResize:
    def test_gpuaug(self, benchmark, photos):
        """Includes drawing the boxes on the host, which the others are spared."""
        augment = gpuaug.Augment(STEPS)
        assert timed(benchmark, lambda: augment(photos, seed=0)).isfinite().all()

    @pytest.mark.skipif(DEVICE.type != "cuda", reason="the interpreter's time means nothing")
    def test_gpuaug_kernel_alone(self, benchmark, photos, monkeypatch):
        from gpuaug.kernels import resize

        launch, calls = resize.resize, []
        with monkeypatch.context() as patch:
            patch.setattr(resize, "resize", lambda *args, **kwargs: calls.append((args, kwargs)))
            images = gpuaug.Augment(STEPS)(photos, seed=0)
        timed(benchmark, lambda: launch(*calls[0][0], **calls[0][1]))
        assert_equal_work(images, photos)

    def test_torchvision(self, benchmark, photos, views):
        def run():
            crops = []
            for photo, view in zip(photos, views, strict=True):
                crop = vision.resized_crop(photo, *view.box, [224, 224], antialias=True)
                crops.append(vision.horizontal_flip(crop) if view.flipped else crop)
            images = vision.to_dtype(torch.stack(crops), torch.float32, scale=True)
            return vision.normalize(images, MEAN, STD, inplace=True)

        assert_equal_work(timed(benchmark, run), photos)

    def test_torch_compile(self, benchmark, photos, views):
        """A ragged resize recompiles for each size, so the resize is eager and the rest fused."""
        mean, std = (torch.tensor(values, device=DEVICE).view(3, 1, 1) for values in (MEAN, STD))
        flipped = torch.tensor([view.flipped for view in views], device=DEVICE).view(-1, 1, 1, 1)

        @torch.compile(fullgraph=True)
        def finish(images):
            images = torch.where(flipped, images.flip(3), images)
            return ((images / 255 - mean) / std).contiguous()

        def run():
            crops = [
                photo[(None, ..., *v.box.slices)] for photo, v in zip(photos, views, strict=True)
            ]
            if DEVICE.type == "cuda":  # torch resizes uint8 on the CPU only.
                crops = [crop.float() for crop in crops]
            resized = [F.interpolate(c, (224, 224), mode="bilinear", antialias=True) for c in crops]
            return finish(torch.cat(resized))

        assert_equal_work(timed(benchmark, run), photos)


def torch_masks(rows=128, side=14, target=6, context=13):
    """Blocks of one size and a random cut to the shortest context, in batched torch calls."""
    line = torch.arange(side, device=DEVICE)

    def blocks(count, size):
        corners = torch.randint(side - size + 1, (2, count, rows, 1), device=DEVICE)
        down, across = (line >= corners) & (line < corners + size)
        return (down[..., :, None] & across[..., None, :]).flatten(-2)

    targets = blocks(4, target)
    seen = blocks(1, context)[0] & ~targets.any(0)
    priority = torch.where(seen, torch.rand(seen.shape, device=DEVICE), 2.0)
    indices = targets.byte().argsort(dim=-1, descending=True, stable=True)[..., : target * target]
    return priority.argsort(), seen.sum(1).min(), indices


@pytest.mark.benchmark(group=f"masks for 128 samples on {DEVICE.type}")
class TestMasks:
    @pytest.mark.parametrize("keep", ["min", 48])
    def test_gpuaug(self, benchmark, keep):
        masks = gpuaug.MultiBlockMask(keep=keep)
        assert len(timed(benchmark, lambda: masks.sample(128, 224)).context_masks[0]) == 128

    @pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
    def test_torch(self, benchmark, compiled):
        draw = torch.compile(torch_masks, fullgraph=True) if compiled else torch_masks

        def run():
            order, shortest, _ = draw()
            return order[:, : int(shortest)].sort().values

        assert len(timed(benchmark, run)) == 128


@pytest.mark.benchmark(group=f"MAE's masks for 128 samples on {DEVICE.type}")
class TestRandomPatches:
    def test_gpuaug(self, benchmark):
        masks = gpuaug.RandomPatchMask()
        assert timed(benchmark, lambda: masks.sample(128, 224)).mask.sum() == 128 * 147

    def test_torch(self, benchmark):
        def run():
            order = torch.rand(128, 196, device=DEVICE).argsort()
            restore = order.argsort()
            return order[:, :49], (restore >= 49).float(), restore

        assert timed(benchmark, run)[1].sum() == 128 * 147


@pytest.mark.benchmark(group=f"DINOv2's and V-JEPA's masks on {DEVICE.type}")
@pytest.mark.parametrize("published", [False, True], ids=["default", "published"])
class TestOtherMasks:
    def test_two_views_of_128_samples(self, benchmark, published):
        masks = gpuaug.BlockwiseMask.published() if published else gpuaug.BlockwiseMask()
        batch = timed(benchmark, lambda: masks.sample(128, 224, views=2))
        assert batch.collated_masks.any(1).sum() == 128

    def test_24_clips(self, benchmark, published):
        masks = gpuaug.TubeMask.published() if published else gpuaug.TubeMask()
        batch = timed(benchmark, lambda: masks.sample(24, (16, 256, 256)))
        assert [len(context) for context in batch.context_masks] == [24, 24]
