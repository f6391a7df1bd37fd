"""`gpuaug preview` draws each layout's images as they would be seen."""

import json

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug.cli import main, preview_layouts
from tests.support.shards import encode, tar, write

SIZES = [(32, 64), (64, 32), (48, 48)]
NOISE = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in SIZES]


@pytest.fixture
def red(tmp_path):
    members = []
    for number, size in enumerate(SIZES):
        photo = encode(Image.new("RGB", size[::-1], "#c80000"), "PNG")
        members += [(f"{number}.png", photo), (f"{number}.cls", b"0")]
    return str(write(tmp_path / "red.tar", tar(members)))


def drawn(tmp_path, *arguments):
    assert main(["preview", *arguments, "--device", "cpu", "-o", str(tmp_path / "a.png")]) == 0
    return np.asarray(Image.open(tmp_path / "a.png")).astype(int)


def panels_of(sheet):
    rows, columns = range(22, sheet.shape[0], 196), range(70, sheet.shape[1], 174)
    return [sheet[top : top + 168, left : left + 168] for top in rows for left in columns]


@pytest.mark.parametrize(
    "choice", [*(f"--layout={name}" for name in preview_layouts.NAMES), "--recipe=sdxl"]
)
def test_each_photo_is_drawn_in_its_own_proportions(red, tmp_path, choice):
    ratios = []
    for panel in panels_of(drawn(tmp_path, red, choice, "--size=96")):
        is_red = np.abs(panel - (200, 0, 0)).max(2) < 5
        ratios.append(np.ptp(is_red.nonzero()[1]) / np.ptp(is_red.nonzero()[0]))
    assert sorted(ratios) == pytest.approx([0.5, 1, 2], rel=0.25)


@pytest.mark.parametrize(
    "layout",
    [
        gpuaug.Patches(8, length=40),
        gpuaug.Patches(8, merge=2, frames=2),
        gpuaug.Patches(8, frames=2, channels_first=False),
    ],
    ids=repr,
)
def test_patches_are_put_together_again(layout):
    normalize = gpuaug.Normalize()
    settings = {"transform": normalize, "layout": layout, "shuffle": False, "device": "cpu"}
    (batch,) = gpuaug.Dataset(gpuaug.InMemory(NOISE), 3, **settings)
    panels = preview_layouts.panels(batch, layout, normalize, 80)  # At the images' own scale.
    for panel, photo in zip(panels, NOISE, strict=True):
        height, width, _ = photo.shape
        off_grid = np.ix_(np.arange(height) % 8 > 0, np.arange(width) % 8 > 0)
        assert np.array_equal(np.asarray(panel)[:height, :width][off_grid], photo[off_grid])


def test_naflex_is_drawn_and_takes_no_size(red, tmp_path, capsys):
    assert len(panels_of(drawn(tmp_path, red, "--recipe=naflex", "--patch-size=4"))) == 3
    assert main(["preview", red, "--recipe=naflex", "--size=64"]) == 1
    assert "Leave --size out" in capsys.readouterr().err


def test_detrs_boxes_are_drawn_around_their_objects(tmp_path):
    pixels = np.zeros((60, 60, 3), np.uint8)
    pixels[20:40, 15:35, 1] = 255
    Image.fromarray(pixels).save(tmp_path / "scene.png")
    objects = [{"image_id": 1, "category_id": 1, "bbox": [15, 20, 20, 20]}]
    document = {"images": [{"id": 1, "file_name": "scene.png"}], "annotations": objects}
    (tmp_path / "coco.json").write_text(json.dumps(document))
    (panel,) = panels_of(drawn(tmp_path, str(tmp_path / "coco.json"), "--recipe=detr"))
    box, green = (
        np.argwhere(np.abs(panel - colour).max(2) < 60) for colour in ((255, 59, 48), (0, 255, 0))
    )
    assert np.abs([box.min(0) - green.min(0), box.max(0) - green.max(0)]).max() <= 2
