"""Made-up scenes of flat rectangles, in which each target can be read off the image."""

import numpy as np

import gpuaug

TARGETS = {
    "boxes_xyxy": gpuaug.Boxes(carry=["classes", "masks"]),
    "masks": gpuaug.LabelMap(),
    "map": gpuaug.LabelMap(),
    "hint": gpuaug.Paired(),
    "depth": gpuaug.Paired(scale=2),
}


def scene(count, height=24, width=32):
    """An item with `count` objects side by side. Object n has class 10 + n, which is its level.

    The ground has level 1, so that only padding is 0.
    """
    masks = np.zeros((count, height, width), np.bool_)
    levels = np.ones((height, width), np.uint8)
    boxes = [[1 + 5 * n, 2 + 3 * n, 5 + 5 * n, 8 + 3 * n] for n in range(count)]
    for n, (left, top, right, bottom) in enumerate(boxes):
        masks[n, top:bottom, left:right] = True
        levels[masks[n]] = 10 + n
    return {
        "image": levels,
        "boxes_xyxy": boxes,
        "classes": [10 + n for n in range(count)],
        "masks": masks,
        "map": levels,
        "hint": levels,
        "depth": np.kron(levels, np.full((2, 2), 1000.0)),
    }


def assert_objects_lie_on(levels, objects):
    """`objects` is a row's dict of boxes, and `levels` is one channel of its image."""
    levels = levels.cpu().numpy()
    assert objects["classes"].tolist() == [
        int(level) for level in np.unique(levels) if 10 <= level < 20
    ]
    entries = (objects[name].cpu().numpy() for name in ("boxes", "classes", "masks"))
    for box, level, mask in zip(*entries, strict=True):
        np.testing.assert_array_equal(mask, levels == level)
        rows, columns = mask.nonzero()
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
