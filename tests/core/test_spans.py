"""What targets need of a geometry, against torchvision v2's Mask and BoundingBoxes."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

from gpuaug import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    Views,
)
from gpuaug.core.values import spans
from tests.support.replays import draw_geometry, replay

FLIPS = RandomHorizontalFlip(), RandomVerticalFlip()
SIZES = np.random.default_rng(0).integers(40, 90, (24, 2)).tolist()
PIPELINES = {
    "nothing": [],
    "a random box": [RandomResizedCrop((33, 48)), *FLIPS],
    "flipped before the resize": [*FLIPS, RandomResizedCrop((33, 48))],
    "evaluation": [Resize(36), CenterCrop(31)],
    "padded, not resized": [RandomCrop(50, (1, 2, 3, 9), pad_if_needed=True), *FLIPS],
    "padded before the resize": [*FLIPS, RandomCrop(40, 30), Resize((27, 64)), *FLIPS],
    "padded after the resize": [Resize(30), *FLIPS, RandomCrop(44, pad_if_needed=True)],
    "padded twice": [CenterCrop(65), *FLIPS, Resize(20), RandomCrop(9, 14)],
}
every_pipeline = pytest.mark.parametrize("steps", PIPELINES.values(), ids=PIPELINES)


@every_pipeline
def test_the_nearest_sources_lie_under_the_centres_of_the_outputs_pixels(steps):
    geometry = draw_geometry(steps, SIZES)
    matrices = spans.matrices(geometry.spans)  # The next test compares these with torchvision.
    for row, size in enumerate(SIZES):
        shown = replay(steps, row, tv_tensors.Mask(torch.ones(size)), fill=0)
        for axis, sources in enumerate(spans.nearest_sources(geometry.spans[row, 0])):
            scale, shift = matrices[row, 0, 1 - axis, [1 - axis, 2]]
            centres = (np.arange(len(sources)) + 0.5 - shift) / scale
            inside = sources != spans.FILLED
            assert sources[inside].tolist() == np.floor(centres[inside] + 1e-9).tolist()
            if shown.any():  # torchvision's padding may begin one pixel away.
                assert abs(inside.sum() - shown.any(1 - axis).sum()) <= np.ceil(abs(scale))


@every_pipeline
def test_boxes_that_are_mapped_and_clipped_are_torchvisions(steps):
    geometry = draw_geometry(steps, SIZES)
    matrices = spans.matrices(geometry.spans)
    visible = spans.visible_boxes(geometry.spans)
    rng = np.random.default_rng(0)
    for row, (height, width) in enumerate(SIZES):
        corners = np.sort(rng.uniform(0, (width, height), (20, 2, 2)), axis=1)
        corners[0] = (0, 0), (width, height)
        boxes = tv_tensors.BoundingBoxes(
            torch.tensor(corners).view(-1, 4), format="XYXY", canvas_size=(height, width)
        )
        right = replay(steps, row, boxes).view(-1, 2, 2).numpy()
        moved = np.sort(corners @ matrices[row, 0, :, :2].T + matrices[row, 0, :, 2], axis=1)
        found = moved.clip(*visible[row, 0].reshape(2, 2))
        kept = (np.diff(right, axis=1) > 1e-4).all((1, 2))
        assert kept.tolist() == (np.diff(found, axis=1) > 1e-4).all((1, 2)).tolist()
        np.testing.assert_allclose(found[kept], right[kept], atol=1e-4)


def test_each_view_has_a_matrix_that_is_not_rounded():
    flips = RandomHorizontalFlip(1), RandomVerticalFlip(1)
    views = Views([Resize(256), CenterCrop(224)], [Resize((3, 4)), *flips])
    (found,) = spans.matrices(draw_geometry(views, [(375, 500)]).spans)
    np.testing.assert_allclose(found[0], [[341 / 500, 0, -58], [0, 256 / 375, -16]])
    np.testing.assert_allclose(found[1], [[-4 / 500, 0, 4], [0, -3 / 375, 3]])
