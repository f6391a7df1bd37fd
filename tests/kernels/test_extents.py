"""Check 1 for sizes that vary: each image equals that of a fixed size, in torch's layout of it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

import gpuaug
from gpuaug.backends.gpu.backend import TritonBackend
from gpuaug.backends.gpu.placing import Placing
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import BICUBIC, BOX, Filter
from gpuaug.core.values.layouts import Padded, Patches, arrange
from gpuaug.core.values.step import PixelProgram
from gpuaug.transforms.retouch.operations import CONTRAST
from tests.conftest import KERNEL_DEVICE
from tests.support import placed
from tests.support.placed import make, put, table_of

pytest.importorskip("triton")
from gpuaug.kernels import lookup, recolour, resize

pytestmark = pytest.mark.kernel
slow = pytest.mark.slow

LAST = {"memory_format": torch.channels_last}
LETTERBOX = Padded((80, 72), fill=(114, 0, 255), center=True)
ODD, EVEN, QWEN = [(37, 9), (6, 41)], [(16, 48), (40, 8)], [(28, 56), (56, 28)]
COLOUR = [gpuaug.ColorJitter(contrast=0.9), gpuaug.GaussianBlur((5, 7), 2), gpuaug.Normalize()]
RETOUCH = [
    gpuaug.RandomEqualize(p=1),
    gpuaug.RandomRotation(30, "bilinear"),
    gpuaug.RandomErasing(p=1, value="random"),
]
LOOKUPS = [gpuaug.RandomAutocontrast(p=1), gpuaug.RandomAdjustSharpness(2, p=1)]


@pytest.fixture
def shipped_tile(monkeypatch):
    monkeypatch.setattr(resize, "_INTERPRETED_TILE", resize.TILE)


def output_of(steps=(), **changes):
    return placed.output_of(steps, KERNEL_DEVICE, **changes)


def photos_for(sizes, frames=None):
    rng = np.random.default_rng(0)
    clip = (frames,) if frames else ()
    return [rng.integers(9, 200, (*clip, 11 + i, 13, 3), np.uint8) for i in range(len(sizes))]


def patches_of(image, layout):
    side, merge = layout.size, layout.merge
    clip = image[:, None].expand(-1, layout.frames, -1, -1)
    blocks = clip.unflatten(3, (-1, merge, side)).unflatten(2, (-1, merge, side))
    order = "ctyx" if layout.channels_first else "tyxc"
    patches = torch.einsum(f"ctamybnx->abmn{order}", blocks).flatten(0, 3).flatten(1)
    return torch.nn.functional.pad(
        patches, (0, 0, 0, (layout.length or len(patches)) - len(patches))
    )


def laid_out(images, output):
    layout = output.layout
    if layout is None:
        return torch.stack(images)
    if layout == "list":
        return torch.cat([image.flatten() for image in images])
    if isinstance(layout, Patches):
        return (torch.stack if layout.length else torch.cat)(
            [patches_of(i, layout) for i in images]
        )
    sides = layout.size or np.max([image.shape[-2:] for image in images], axis=0)
    height, width = (-(-side // layout.multiple) * layout.multiple for side in sides)
    batch = torch.zeros(len(images), *images[0].shape[:-2], height, width)
    if layout.fill:
        fill = torch.tensor(layout.fill) * torch.tensor(output.gain) + torch.tensor(output.bias)
        batch.movedim(1, -1)[:] = fill[: output.channels]
    batch = (batch.round() if output.dtype == torch.uint8 else batch).to(output.dtype)
    for area, image in zip(batch, images, strict=True):
        h, w = image.shape[-2:]
        top, left = ((height - h) // 2, (width - w) // 2) if layout.center else (0, 0)
        area[..., top : top + h, left : left + w] = image
    return batch


def check(steps, *sizes, **changes):
    """There is a view for each list of sizes."""
    output, view = output_of(steps, **changes)
    photos = photos_for(sizes[0], output.frames)
    tables = [table_of(view, own, number) for number, own in enumerate(sizes)]
    canvas = placed.filled([output] * len(sizes), photos, sizes, tables)
    found = [batch.cpu() for batch in canvas.finish()[0]]
    if isinstance(output.layout, Padded):
        plain = replace(output, layout=replace(output.layout, fill=None), dtype=torch.bool)
        for mask, own in zip(canvas.pixel_masks(), sizes, strict=True):
            assert torch.equal(mask.cpu(), laid_out([torch.ones(size) for size in own], plain))
    for batch, own, table in zip(found, sizes, tables, strict=True):
        alone = [
            make([replace(output, size=size, layout=None)], [photo], size, [row[None]])[0][0]
            for photo, size, row in zip(photos, own, table, strict=True)
        ]
        step = torch.finfo(output.dtype).eps if output.dtype.is_floating_point else 0
        torch.testing.assert_close(
            batch, laid_out(alone, output), atol=1e-5 * bool(step), rtol=step
        )
        if "memory_format" in changes:
            assert batch.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize(
    ("layout", "sizes", "changes"),
    [
        pytest.param("list", ODD, {}, marks=slow),
        (Patches(8, length=13), [(8, 40)], {"dtype": torch.float16}),
        pytest.param(Patches(8, length=31), EVEN, {}, marks=slow),
        pytest.param(LETTERBOX, ODD, {"dtype": torch.uint8, **LAST}, marks=slow),
        pytest.param(LETTERBOX, ODD, {"frames": 2}, marks=slow),
        pytest.param(Padded(multiple=32), ODD, {"dtype": torch.bfloat16, **LAST}, marks=slow),
        pytest.param(None, [(8, 40)] * 2, {"frames": 2, **LAST}, marks=slow),
        pytest.param(Patches(14, merge=2, frames=2), QWEN, {"dtype": torch.bfloat16}, marks=slow),
        pytest.param(
            Patches(7, length=45, merge=2, frames=3, channels_first=False), QWEN, {}, marks=slow
        ),
        pytest.param(Patches(8, channels_first=True), EVEN, {"dtype": torch.uint8}, marks=slow),
    ],
    ids=str,
)
def test_the_resize_writes_each_layout(shipped_tile, layout, sizes, changes):
    check([], sizes, layout=layout, **changes)


@slow
@pytest.mark.parametrize(
    ("steps", "layout", "sizes", "changes"),
    [
        (COLOUR, LETTERBOX, ODD, {}),
        (COLOUR, Patches(8, length=13), EVEN, {}),
        (COLOUR[:1] * 2, None, [(8, 40)] * 2, {"frames": 2}),
        (RETOUCH, Padded(center=True), ODD, LAST),
        (LOOKUPS, Padded(), [(7, 9), (9, 5)], {"frames": 2}),
        ([gpuaug.Grayscale()], Padded(fill=50), ODD, {}),
        ([gpuaug.Grayscale()], Patches(8, length=12), EVEN, {}),
    ],
    ids=["blur", "patches", "clips", "warp", "lookups", "grey", "grey patches"],
)
def test_colour_steps_stop_at_an_images_extent(shipped_tile, steps, layout, sizes, changes):
    check(steps, sizes, layout=layout, **changes)


@slow
def test_pillows_contrast_takes_the_mean_of_an_images_own_pixels():
    output, _ = output_of(layout="list", dtype=torch.uint8)
    output = replace(output, program=PixelProgram((CONTRAST,), ((1,),)))
    photos = photos_for(ODD)
    sizes = [photo.shape[:2] for photo in photos]
    (found,) = make([output], photos, sizes, [np.float32([[1, 0.5]] * 2)])
    expected = [ImageEnhance.Contrast(Image.fromarray(photo)).enhance(0.5) for photo in photos]
    planes = [np.moveaxis(image, -1, 0) for image in map(np.asarray, expected)]
    assert np.array_equal(found, np.concatenate(planes, axis=None))


@slow
@pytest.mark.parametrize(("steps", "layout"), [([], "list"), (COLOUR[:1], Padded(center=True))])
def test_equal_views_may_differ_in_their_sizes(shipped_tile, steps, layout):
    check(steps, [(5, 3), (1, 1)], ODD, layout=layout)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((60, 36), (40, 24)),
        pytest.param((97, 211), (41, 37), marks=slow),
        pytest.param((64, 41), (32, 20), marks=slow),  # Rounding loses column 20.
        pytest.param((7, 12), (30, 24), marks=slow),
        pytest.param((300, 1), (1, 5), marks=slow),
    ],
)
def test_the_box_filter_is_pillows(shape, size):
    photo = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    output, view = output_of(layout="list", filter=Filter(BOX))
    (found,) = make([output], [photo], size, [table_of(view, [size])])
    for channel, plane in enumerate(found.view(3, *size)):
        expected = Image.fromarray(np.float32(photo[..., channel])).resize(size[::-1], Image.BOX)
        assert np.abs(255 * plane.numpy() - expected).max() <= 0.1


@slow
def test_varying_sizes_take_the_launches_of_a_fixed_one_and_only_their_own_tiles(
    shipped_tile, monkeypatch
):
    launches = []

    class Noted(str):
        def __getitem__(self, grid):
            return lambda *_, **__: launches.append((str(self), grid[0]))

    for module, name in (resize, "_resize"), (recolour, "_recolour"), (lookup, "_tabulate"):
        monkeypatch.setattr(module, name, Noted(name))
    steps = [*COLOUR[:2], *RETOUCH]
    sizes = [(2048, 1024), *[(32, 32)] * 9]
    output, view = output_of(steps, layout="list")
    make([output], photos_for(sizes), sizes, [table_of(view, sizes)])
    varying = launches[:]
    launches.clear()
    fixed = [(32, 32)] * 10
    output = replace(output, size=fixed[0], layout=None)
    make([output], photos_for(fixed), fixed, [table_of(view, fixed)])
    assert [name for name, _ in varying] == [name for name, _ in launches]
    assert {count for name, count in varying if name != "_tabulate"} == {64 * 32 + 9}


@slow
def test_each_sample_may_draw_its_filter():
    output, _ = output_of(layout=Padded(), filter=Filter(BICUBIC, random=True))
    photos = photos_for(ODD)
    (found,) = make([output], photos, ODD, [np.float32([[1], [2]])])
    for row, lobes in enumerate([1, 2]):
        table = np.empty((2, 0), np.float32)
        (expected,) = make([replace(output, filter=Filter(lobes))], photos, ODD, [table])
        assert torch.equal(found[row], expected[row])


def test_a_batch_may_have_no_images():
    output, _ = output_of(COLOUR, layout=Patches(4))
    tables = [np.empty((0, output.table_width), np.float32)]
    arrangement = arrange(output.layout, np.empty((0, 2), np.int64))
    backend = TritonBackend([output], slots=1, slot_bytes=1).reserve()
    canvas = backend.canvas(2, tables, lambda: None, arrangements=[arrangement])
    canvas.send([7, 8])
    (images,), labels = canvas.finish()
    assert images.shape == (0, 48)
    assert labels.tolist() == [7, 8]


@slow
def test_a_thread_begins_a_reserved_canvas_with_no_cuda_call_and_fills_it_in_chunks(monkeypatch):
    output, view = output_of(COLOUR, layout=Padded())
    photos, tables = photos_for(ODD), [table_of(view, ODD)]
    callers, canvases, woken = set(), [], threading.Event()
    for name in "wait", "host_empty":

        def noted(*arguments, call=getattr(cuda, name)):  # noqa: B008
            callers.add(threading.current_thread())
            return call(*arguments)

        monkeypatch.setattr(cuda, name, noted)
    backend = TritonBackend([output], slots=1, slot_bytes=1).reserve()

    def fill():
        arrangements = [arrange(output.layout, np.array(ODD))]
        canvases.append(backend.canvas(2, tables, woken.set, arrangements=arrangements))
        for row, photo in enumerate(photos):
            put(canvases[0], row, photo, [ODD[row]])

    thread = threading.Thread(target=fill, daemon=True)
    thread.start()
    while thread.is_alive():
        if woken.wait(0.01):
            woken.clear()
            canvases[0].make_room()
    canvases[0].send([0, 1])
    assert torch.equal(canvases[0].finish()[0][0].cpu(), make([output], photos, ODD, tables)[0])
    assert callers == {threading.current_thread()}


def test_what_the_kernels_cannot_address_is_refused():
    output, _ = output_of(COLOUR, layout="list")
    with pytest.raises(gpuaug.Error, match='backend="cpu"'):
        Placing([output], [arrange("list", np.array([[30_000, 30_000]]))])
    with pytest.raises(ValueError, match="reflect"):
        Placing([output], [arrange("list", np.array([[30, 30], [30, 2]]))])
