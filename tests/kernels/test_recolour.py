"""Check 1 for the colour kernels: against torchvision's float results, after a 1:1 resize."""

import numpy as np
import pytest
import torch

from gpuaug import ColorJitter, GaussianBlur
from gpuaug.core.philox import RandomKey
from gpuaug.transforms.colour.recolouring import Recolouring
from tests.conftest import GPU, KERNEL_DEVICE
from tests.support.colours import (
    BIAS,
    GAIN,
    PIPELINES,
    TOLERANCE,
    blank,
    error,
    for_kernels,
    pictures,
)
from tests.support.mutants import plant

triton = pytest.importorskip("triton")
from gpuaug.kernels import blur, colour, recolour, resize  # noqa: E402

pytestmark = pytest.mark.kernel

AFFINE, FILTER = {"gain": GAIN, "bias": BIAS}, {"lobes": 1, "antialias": False}


def upload(images, program, rows):
    """Pixels, descriptors in reverse order, and parameters."""
    count, _, height, width = images.shape
    size, axes = 3 * height * width, (height, 0, 1, width, 0, 1)
    crops = np.float64([[i, i * size, 3 * width, *axes] for i in reversed(range(count))])
    arrays = (
        images.transpose(0, 2, 3, 1).flatten(),
        crops,
        program.draw(RandomKey(0, 0, 0), rows, 0, (8, 8)),
    )
    return [torch.from_numpy(array).to(KERNEL_DEVICE) for array in arrays]


def run(steps, shape, tile=None, **layout):
    """In two chunks. Returns the arguments of `error`."""
    out, program = blank(shape, device=KERNEL_DEVICE, **layout), Recolouring(steps)
    images = pictures(out[:, 0, ..., 0, 0].numel(), *shape[-2:])
    pixels, crops, table = upload(images, program, len(out))
    chain = recolour.KernelChain(out, *for_kernels(program), table, **AFFINE, tile=tile)
    for chunk in crops.chunk(2):
        chain.resize(pixels, chunk, **FILTER)
    chain.finish()
    return out.cpu(), images, program, table.cpu().numpy()


def check(steps, shape=(1, 3, 13, 19), **options):
    assert error(*run(steps, shape, **options)) <= TOLERANCE


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipeline_gives_torchvisions_result(name):
    check(PIPELINES[name], (4 if name in ("dino", "pointwise", "twice") else 2, 3, 13, 19))


@pytest.mark.parametrize(("name", "planar"), [("moco v1", False), ("blur first", True)])
def test_the_frames_of_a_clip_share_parameters_but_not_their_mean(name, planar):
    check(PIPELINES[name], (2, 3, 2, 13, 19), planar=planar)


def test_the_shipped_tile_covers_an_output_that_it_does_not_divide():
    steps = [ColorJitter(0, 0.9), GaussianBlur((1, 3), 2), ColorJitter(0, 0.9)]
    check(steps, (1, 3, 35, 37), tile=resize.TILE, planar=False)


@pytest.mark.parametrize("tensor_cores", [True, False])
def test_a_blur_that_joins_a_means_launch_is_exact_across_tiles(monkeypatch, tensor_cores):
    tuning = resize.tuning() | ({} if tensor_cores else {"TENSOR_CORES": False})
    monkeypatch.setattr(resize, "tuning", lambda: tuning)
    steps = [ColorJitter(contrast=(1.8, 1.8)), GaussianBlur((19, 5), 6)]
    assert error(*run(steps, (1, 3, 9, 37), tile=resize.TILE)) <= 0.001


def test_colour_follows_a_real_resize():
    program, options = Recolouring(PIPELINES["moco v1"]), {"lobes": 2, "antialias": True}
    pixels, crops, table = upload(pictures(2, 20, 30), program, 2)
    crops[:, 5], crops[:, 8] = 20 / 13, 30 / 37
    levels, out = (blank((2, 3, 13, 37), device=KERNEL_DEVICE) for _ in range(2))
    resize.resize(pixels, crops, levels, gain=[1.0] * 3, bias=[0.0] * 3, **options)
    recolour.recolour(pixels, crops, out, *for_kernels(program), table, **AFFINE, **options)
    assert error(out, levels.cpu().numpy(), program, table.cpu().numpy()) <= TOLERANCE


def test_a_mean_over_more_tiles_than_are_read_at_once(monkeypatch):
    if not GPU:  # The interpreter would take seconds over so many.
        monkeypatch.setattr(recolour, "_SUMS_AT_ONCE", triton.language.constexpr(2))
    width = recolour._SUMS_AT_ONCE.value * resize.TILE[1] + 6
    check(PIPELINES["contrast"], (1, 3, 3, width), tile=resize.TILE)


def test_the_smallest_image_that_a_blur_can_reflect():
    check([GaussianBlur((3, 9), 3)], (1, 3, 5, 2))
    with pytest.raises(ValueError, match="reflect"):
        check([GaussianBlur((3, 9), 3)], (1, 3, 4, 2))


@pytest.mark.parametrize(("dtype", "planar"), [(torch.float16, False), (torch.bfloat16, True)])
def test_half_precision_is_the_float32_result_cast(dtype, planar):
    arguments = PIPELINES["moco v1"], (1, 3, 13, 19)
    half, full = run(*arguments, dtype=dtype, planar=planar)[0], run(*arguments)[0]
    # Rounding is off by half a step at most. The interpreter truncates bfloat16 instead.
    steps = 1 if dtype == torch.bfloat16 and not GPU else 0.5
    assert ((half.float() - full).abs() <= steps * torch.finfo(dtype).eps * full.abs() + 1e-4).all()


@pytest.mark.parametrize(
    ("steps", "launches"),
    [
        ([], 0),
        (PIPELINES["pointwise"], 0),
        (PIPELINES["moco v1"], 1),
        (PIPELINES["small blur"], 1),
        (PIPELINES["large blur"], 1),
        (PIPELINES["dino"], 1),
        (PIPELINES["blur first"], 2),
        ([ColorJitter(contrast=0.9), GaussianBlur((35, 1))], 2),
    ],
)
def test_only_a_mean_or_a_blur_costs_a_launch_and_a_small_blur_shares_a_means(
    monkeypatch, steps, launches
):
    grids, kernel = [], recolour._recolour

    class Counted:
        def __getitem__(self, grid):
            grids.append(grid)
            return kernel[grid]

    monkeypatch.setattr(recolour, "_recolour", Counted())
    images, program = pictures(1, 13, 19), Recolouring(steps)
    out, (pixels, crops, table) = (
        blank(images.shape, device=KERNEL_DEVICE),
        upload(images, program, 1),
    )
    recolour.recolour(pixels, crops, out, *for_kernels(program), table, **AFFINE, **FILTER)
    assert error(out, images, program, table.cpu().numpy()) <= TOLERANCE
    assert len(grids) == launches


def test_a_table_that_does_not_fit_is_refused():
    out = blank((2, 3, 8, 8))
    operations, substeps = for_kernels(Recolouring(PIPELINES["hue"]))
    for table in None, torch.zeros(1, 2), torch.zeros(2, 2).double(), torch.zeros(2, 4)[:, :2]:
        with pytest.raises(ValueError, match=r"float32 of shape \(2, 2\)"):
            recolour.KernelChain(out, operations, substeps, table, **AFFINE)


@pytest.mark.parametrize(
    ("module", "name", "old", "new", "pipeline"),
    [
        (colour, "_luma", "0.2989", "0.2999", "grey"),
        (colour, "hue", "6.0 * turns", "6.01 * turns", "hue"),
        (recolour, "_recolour", "/ (height * width)", "/ (height * width + 1)", "contrast"),
        (blur, "_reflect", "tl.abs(index)", "tl.maximum(index, 0)", "large blur"),
    ],
    ids=["luma", "hue", "mean", "edge repeated"],
)
def test_the_comparison_catches_a_planted_fault(
    monkeypatch, tmp_path, module, name, old, new, pipeline
):
    if GPU and name != "_recolour":
        pytest.skip("a compiled kernel does not see a replaced helper")
    plant(monkeypatch, tmp_path, module, name, old, new)
    with pytest.raises(AssertionError):
        check(PIPELINES[pipeline])


@pytest.mark.skipif(GPU, reason="only the interpreter is bounds-checked")
def test_the_bounds_check_catches_a_planted_fault(monkeypatch, tmp_path):
    plant(monkeypatch, tmp_path, recolour, "_total", "index < count", "index <= count")
    with pytest.raises(triton.TritonError, match="load out of bounds"):
        check(PIPELINES["contrast"])
