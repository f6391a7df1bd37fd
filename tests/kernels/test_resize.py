"""Check 1 for the resize kernel: its launcher against float64, on buffers that hold one crop."""

from collections import Counter

import numpy as np
import pytest
import torch

from benchmarks import machine_code
from tests.conftest import GPU, KERNEL_DEVICE
from tests.support.mutants import plant
from tests.support.references import float64

triton = pytest.importorskip("triton")
from gpuaug.kernels import resize, store  # noqa: E402

pytestmark = pytest.mark.kernel

FILTERS = [("bilinear", True), ("bicubic", True), ("bilinear", False)]
FORMATS = [torch.contiguous_format, torch.channels_last]
GAIN, BIAS = (1.0, 0.5, 0.25), (0.0, -3.0, 7.0)


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def descriptor(row, offset, shape, size, flip=False):
    (height, width, _), across = shape, shape[1] / size[1]
    columns = (width, -across) if flip else (0, across)
    return [row, offset, 3 * width, height, 0, height / size[0], width, *columns]


def launch(buffer, crops, size, filter=FILTERS[0], tile=None, **output):
    out = torch.empty(len(crops), 3, *size, device=KERNEL_DEVICE, **output)
    table = torch.tensor(crops, dtype=torch.float64, device=KERNEL_DEVICE)
    cubic, antialias = filter[0] == "bicubic", filter[1]
    pixels = buffer.to(KERNEL_DEVICE)
    resize.resize(
        pixels, table, out, gain=GAIN, bias=BIAS, lobes=1 + cubic, antialias=antialias, tile=tile
    )
    return out.cpu()


def error(image, pixels, size, filter=FILTERS[0], flip=False):
    """The largest difference from float64, in levels. NaN if a value was left unwritten."""
    found = (image.double().permute(1, 2, 0).numpy() - BIAS) / GAIN
    return np.abs((found[:, ::-1] if flip else found) - float64(pixels, size, *filter)).max()


def check(pixels, size, filter=FILTERS[0], flip=False, **options):
    crops = [descriptor(0, 0, pixels.shape, size, flip)]
    (image,) = launch(torch.from_numpy(pixels).flatten(), crops, size, filter, **options)
    assert error(image, pixels, size, filter, flip) <= 0.1


@pytest.mark.parametrize("seed", range(36))
def test_random_sizes_are_within_a_tenth_of_a_level_of_float64(seed):
    rng = np.random.default_rng(seed)
    source = np.exp(rng.uniform(0, np.log(400), 2)).astype(int)
    # On a GPU each output size is a compilation, so it takes them from a short list.
    outputs = [(33, 47), (64, 40)] if GPU else rng.integers(source // 6 + 1, 90, (2, 2)).tolist()
    size, flip = tuple(outputs[seed % 2]), bool(rng.integers(2))
    check(noise(seed, *source), size, FILTERS[seed % 3], flip, memory_format=FORMATS[seed // 3 % 2])


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(
    ("source", "size"),
    [((1, 1), (1, 1)), ((1, 1), (5, 7)), ((9, 11), (1, 1)), ((1, 300), (5, 7)), ((300, 1), (5, 7))],
)
def test_single_pixels_and_lines(source, size, filter):
    check(noise(0, *source), size, filter)


def test_a_wide_output_keeps_its_precision_at_the_far_edge():
    check(noise(0, 2, 20011), (2, 19997), flip=True)


@pytest.mark.parametrize("filter", FILTERS[:2])
@pytest.mark.parametrize("memory_format", FORMATS)
def test_the_shipped_tile_covers_an_output_that_it_does_not_divide(filter, memory_format):
    check(noise(0, 40, 30), (33, 47), filter, tile=resize.TILE, memory_format=memory_format)


@pytest.mark.parametrize("filter", FILTERS)
def test_a_gpu_without_tensor_cores_multiplies_in_float32(monkeypatch, filter):
    tuning = resize.tuning() | {"TENSOR_CORES": False}
    monkeypatch.setattr(resize, "tuning", lambda: tuning)
    pixels, size = noise(0, 70, 30), (33, 47)
    crops = [descriptor(0, 0, pixels.shape, size)]
    (image,) = launch(torch.from_numpy(pixels).flatten(), crops, size, filter, resize.TILE)
    assert error(image, pixels, size, filter) <= 0.002  # With factors in float16, the bound is 0.1.


def test_a_negative_gain_inverts():
    pixels, gain = noise(0, 5, 6), (-1.0, 0.0, -0.5)
    pixels[0, 0] = 255
    inputs = torch.from_numpy(pixels), torch.tensor([descriptor(0, 0, pixels.shape, (5, 6))])
    out = torch.empty(1, 3, 5, 6, device=KERNEL_DEVICE)
    source, crops = inputs[0].flatten().to(KERNEL_DEVICE), inputs[1].double().to(KERNEL_DEVICE)
    resize.resize(source, crops, out, gain=gain, bias=BIAS, lobes=1, antialias=True)
    assert np.allclose(out[0].cpu().permute(1, 2, 0), pixels * np.array(gain) + BIAS, atol=1e-3)


@pytest.mark.parametrize(
    ("filter", "height"), [(FILTERS[0], 90), (FILTERS[1], 20), (FILTERS[2], 150)]
)
def test_a_negative_step_down_flips_vertically(filter, height):
    pixels, size = noise(0, height, 9), (37, 11)
    crop = descriptor(0, 0, pixels.shape, size)
    crop[4:6] = height, -height / size[0]
    (image,) = launch(torch.from_numpy(pixels).flatten(), [crop], size, filter, resize.TILE)
    assert error(image.flip(1), pixels, size, filter) <= 0.1


@pytest.mark.parametrize("filter", FILTERS[:2])
def test_pixels_centred_outside_the_crop_are_exactly_black(filter):
    pixels = noise(0, 5, 6)
    # The first and the last tile lie wholly outside.
    crop = [0, 0, 18, 5, -40, 1, 6, -3, 1]
    (image,) = launch(torch.from_numpy(pixels).flatten(), [crop], (70, 12), filter, resize.TILE)
    padded = torch.from_numpy(np.pad(pixels, [(40, 25), (3, 3), (0, 0)]))
    assert torch.equal(image.permute(1, 2, 0), padded * torch.tensor(GAIN) + torch.tensor(BIAS))


def test_a_crop_may_lie_at_any_offset_and_stride():
    pixels, size, offset, stride = noise(0, 20, 7), (9, 11), 5, 26
    buffer = torch.full((offset + 19 * stride + 21,), 255, dtype=torch.uint8)
    buffer.as_strided(pixels.shape, (stride, 3, 1), offset).copy_(torch.from_numpy(pixels))
    crop = descriptor(0, offset, pixels.shape, size)
    crop[2] = stride
    assert error(launch(buffer, [crop], size)[0], pixels, size) <= 0.1


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
def test_a_video_batch_numbers_its_frames_clip_by_clip(memory_format):
    frames, size = np.stack([noise(i, 7, 9) for i in range(8)]), (5, 6)
    crops = [descriptor(i, i * frame.size, frame.shape, size) for i, frame in enumerate(frames)]
    table = torch.tensor(crops[::-1], dtype=torch.float64, device=KERNEL_DEVICE)
    out = torch.empty(2, 3, 4, *size, device=KERNEL_DEVICE, memory_format=memory_format)
    pixels = torch.from_numpy(frames).flatten().to(KERNEL_DEVICE)
    resize.resize(pixels, table, out, gain=GAIN, bias=BIAS, lobes=1, antialias=True)
    for i, frame in enumerate(frames):
        assert error(out[i // 4, :, i % 4].cpu(), frame, size) <= 0.1


def test_one_launch_serves_several_views_from_a_part_of_their_table():
    frames, size = np.stack([noise(i, 7, 9) for i in range(12)]), (5, 6)
    crops = [descriptor(i % 4, i * f.size, f.shape, size) for i, f in enumerate(frames)]
    table = torch.tensor(crops, dtype=torch.float64, device=KERNEL_DEVICE).view(3, 4, -1)
    out = torch.full((6, 3, 2, *size), torch.nan, device=KERNEL_DEVICE)  # Two clips a view.
    pixels = torch.from_numpy(frames).flatten().to(KERNEL_DEVICE)
    resize.resize(pixels, table[:, 1:], out, gain=GAIN, bias=BIAS, lobes=1, antialias=True)
    for i, frame in enumerate(frames):
        image = out[i // 2, :, i % 2].cpu()
        assert error(image, frame, size) <= 0.1 if i % 4 else image.isnan().all()


@pytest.mark.skipif(GPU, reason="only the interpreter's operations can be counted")
@pytest.mark.parametrize(
    ("crop", "size"), [((83, 48), (64, 40)), ((30, 50), (70, 20)), ((9, 193), (9, 128))]
)
def test_the_instruction_count_assumes_the_trips_that_the_loops_take(monkeypatch, crop, size):
    calls = Counter()

    def count(name):
        function = getattr(resize, name)

        def counted(*args, **kwargs):
            calls.update([name])
            return function(*args, **kwargs)

        monkeypatch.setattr(resize, name, counted)

    for name in "store", "_across", "_weight":
        count(name)
    machine_code.launcher(1, crop, size, KERNEL_DEVICE)()
    # Weights are computed once for each band, and once for each of its taps.
    taken = calls["store"], calls["_across"], calls["_weight"] - calls["_across"]
    assert taken == machine_code.trips(crop, size, resize.TILE)


def test_one_launch_serves_a_ragged_batch_in_any_order():
    images = [noise(i, *shape) for i, shape in enumerate([(50, 9), (1, 1), (31, 77), (33, 47)])]
    offsets = np.cumsum([0, *(image.size for image in images)])
    rows, size = [2, 0, 3, 1], (33, 47)
    crops = [descriptor(rows[i], offsets[i], image.shape, size) for i, image in enumerate(images)]
    out = launch(torch.from_numpy(np.concatenate(images, axis=None)), crops, size)
    assert all(error(out[row], image, size) <= 0.1 for row, image in zip(rows, images, strict=True))


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_the_float32_result_cast(dtype, memory_format):
    pixels, size = noise(0, 40, 30), (33, 47)
    arguments = torch.from_numpy(pixels).flatten(), [descriptor(0, 0, pixels.shape, size)], size
    half, full = launch(*arguments, dtype=dtype, memory_format=memory_format), launch(*arguments)
    # Rounding is off by half a step at most. The interpreter truncates bfloat16 instead.
    steps = 1 if dtype == torch.bfloat16 and not GPU else 0.5
    assert ((half.float() - full).abs() <= steps * torch.finfo(dtype).eps * full.abs() + 1e-4).all()


@pytest.mark.parametrize("offset", [2**31 - 100, 2**32 + 5])
def test_a_crop_beyond_2_gib(offset):
    pixels, size = noise(0, 40, 30), (33, 47)
    # Pages that are never touched take no memory.
    buffer = torch.from_numpy(np.zeros(offset + pixels.size, np.uint8))
    buffer[offset:] = torch.from_numpy(pixels).flatten()
    (image,) = launch(buffer, [descriptor(0, offset, pixels.shape, size)], size)
    assert error(image, pixels, size) <= 0.1


def test_an_output_row_beyond_2_gib():
    pixels, size, row = noise(0, 4, 4), (64, 64), 2**31 // (3 * 64 * 64) + 1
    out = torch.from_numpy(np.zeros((row + 1, 3, *size), np.float16)).to(KERNEL_DEVICE)
    table = torch.tensor([descriptor(row, 0, pixels.shape, size)], dtype=torch.float64)
    inputs = torch.from_numpy(pixels).flatten().to(KERNEL_DEVICE), table.to(KERNEL_DEVICE)
    resize.resize(*inputs, out, gain=GAIN, bias=BIAS, lobes=1, antialias=True)
    assert error(out[row].cpu(), pixels, size) <= 0.2  # Includes float16's rounding.


def plant_in_the_kernel(monkeypatch, folder, old, new):
    if old == "(row < height)":  # That is in the helper that stores.
        plant(monkeypatch, folder, store, "store", old, new)
        # A kernel that is compiled already would not see it, so an unchanged copy imports it anew.
        old = new = "import pad, store"
        folder = folder / "copy"
        folder.mkdir()
    plant(monkeypatch, folder, resize, "resize", old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(index.to(tl.float64) + 0.5)", "(index.to(tl.float64) + 0.49)"),
        ("(row < height)", "(row < height - 1)"),
        ("tl.max(right - left)", "tl.min(right - left)"),
    ],
    ids=["shifted by a hundredth of a pixel", "last row unwritten", "last taps dropped"],
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, tmp_path, old, new):
    plant_in_the_kernel(monkeypatch, tmp_path, old, new)
    with pytest.raises(AssertionError):
        check(noise(0, 40, 30), (33, 47))


@pytest.mark.skipif(GPU, reason="only the interpreter is bounds-checked")
@pytest.mark.parametrize(
    ("old", "new", "access"),
    [
        # Harmless to the result, since the tap's weight is 0.
        ("tl.minimum(band, stop - 1)", "tl.minimum(band, stop)", "load"),
        ("tl.minimum(left + j, width - 1)", "tl.minimum(left + j, width)", "load"),
        ("(row < height)", "(row <= height)", "store"),
    ],
)
def test_the_bounds_check_catches_a_planted_fault(monkeypatch, tmp_path, old, new, access):
    plant_in_the_kernel(monkeypatch, tmp_path, old, new)
    with pytest.raises(triton.TritonError, match=f"{access} out of bounds"):
        check(noise(0, 40, 30), (33, 47))
