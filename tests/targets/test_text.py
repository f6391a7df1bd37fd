"""YOLO's label files, and numbers that are stored as text."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

import gpuaug
from gpuaug import Boxes, Values
from tests.support.shards import encode, load, picture, tar, write

PHOTO = picture(0, 40, 80)
LABELS = "3 0.5 0.5 0.25 0.5\n0 0.25 0.25 0.125 0.25\n"
SHARES = [[0.5, 0.5, 0.25, 0.5], [0.25, 0.25, 0.125, 0.25]]


def rows(tmp_path, files, target, name="txt", **settings):
    """The dicts of samples with these label files. None stands for a missing file."""
    members = []
    for key, text in enumerate(files):
        members.append((f"{key}.jpg", encode(PHOTO)))
        if text is not None:
            members.append((f"{key}.txt", text.encode()))
    shard = write(tmp_path / "a.tar", tar(members))
    settings = {"transform": [], "targets": {name: target}} | settings
    (batch,) = load(shard, len(files), **settings)
    return batch.targets[name]


def read(value, target, **more):
    item = {"image": PHOTO, "it": value, **more}
    (batch,) = load([item], transform=[], targets={"it": target})
    return batch.targets["it"][0]


def test_yolo_files_give_the_same_however_they_are_saved(tmp_path):
    files = [
        LABELS,
        "\ufeff" + LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", "\r") + "\x1a",
        LABELS.replace(" ", "\t").strip(),
        "\n" + LABELS.replace("\n", " \n\n").replace(" ", "  "),
        LABELS.replace(" ", ",") + ",,,,\n",
        LABELS.replace(" ", ", "),
        LABELS.replace(" ", ";"),
        "3.0 5e-01 .5 0.25 0.5\n0.000e+00 0.25 0.25 0.125 0.25",
        "[[3, 0.5, 0.5, 0.25, 0.5], [0, 0.25, 0.25, 0.125, 0.25]]",
    ]
    for row in rows(tmp_path, files, Boxes("yolo")):
        assert row["boxes"].tolist() == SHARES
        assert (row["labels"].tolist(), row["labels"].dtype) == ([3, 0], torch.int64)


def test_an_empty_or_missing_yolo_file_means_no_objects(tmp_path):
    found = rows(tmp_path, [None, "", "\ufeff \r\n", LABELS], Boxes("yolo"))
    assert [tuple(row["boxes"].shape) for row in found] == [(0, 4)] * 3 + [(2, 4)]
    assert [row["labels"].tolist() for row in found] == [[], [], [], [3, 0]]


@pytest.mark.parametrize(("files", "name"), [([None, None], "txt"), ([LABELS], "text")], ids="ab")
def test_yolo_labels_that_no_sample_has_are_an_error(tmp_path, files, name):
    with pytest.raises(gpuaug.DataError, match=f"has no .{name} member"):
        rows(tmp_path, files, Boxes("yolo"), name)


@pytest.fixture(params=["folder", "shard"])
def photos(request, tmp_path):
    """Makes a source of so many photos, of which only that numbered `labelled` has a file."""

    def make(name, count, labelled=None):
        photo = encode(PHOTO)
        files = {f"{number:03}.jpg": photo for number in range(count)}
        if labelled is not None:
            files[f"{labelled:03}.txt"] = LABELS.encode()
        if request.param == "shard":
            return write(tmp_path / f"{name}.tar", tar(sorted(files.items())))
        (tmp_path / name).mkdir()
        for file, data in files.items():
            (tmp_path / name / file).write_bytes(data)
        return gpuaug.ImageFolder(tmp_path / name, classes=[])

    return make


def box_counts(source, **settings):
    batches = load(source, transform=[], targets={"txt": Boxes("yolo")}, **settings)
    return [len(row["boxes"]) for batch in batches for row in batch.targets["txt"]]


def test_one_label_file_anywhere_makes_the_other_images_backgrounds(photos):
    source = photos("sparse", 200, labelled=198)
    assert box_counts(gpuaug.Subset(source, [0, 1])) == [0, 0]
    assert box_counts(gpuaug.Blend([gpuaug.Subset(source, [0, 198])])) == [0, 2]
    if isinstance(source, gpuaug.ImageFolder):
        assert box_counts(torch.utils.data.Subset(source, [0, 1])) == [0, 0]


@pytest.mark.parametrize("cookers", [None, [gpuaug.Cooker(lambda sample, _: sample)]], ids="ab")
def test_a_blends_part_without_label_files_is_an_error(photos, cookers):
    blend = gpuaug.Blend([photos("good", 2, labelled=1), photos("lost", 2)])
    with pytest.raises(gpuaug.DataError, match=r"none was found in \S*lost"):
        box_counts(blend, cookers=cookers)


def test_yolos_classes_stay_with_their_boxes(tmp_path):
    steps = [gpuaug.RandomHorizontalFlip(1), gpuaug.CenterCrop(20)]
    files = ["7 0.1 0.1 0.1 0.1\n" + LABELS]
    (row,) = rows(tmp_path, files, Boxes("yolo", output_format="xyxy"), transform=steps)
    assert (row["labels"].tolist(), row["kept"].tolist()) == ([3], [1])
    assert row["boxes"].tolist() == [[0, 0, 20, 20]]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1 0.5 0.5 0.2 0.2 0.93", "6 numbers in line 3.*confidence"),
        ("1 0.1 0.1 0.9 0.1 0.5 0.9", "7 numbers in line 3.*polygon"),
        ("0.5 0.5 0.2 0.2", "4 numbers in line 3.*Write the class"),
        ("1 40 20 10 10", "40 in a box.*pixels"),
        ("1 0,5 0,5 0,2 0,2", "'0,5' in line 3.*decimals with a point"),
        ("dog 0.5 0.5 0.2 0.2", "text 'dog' in line 3"),
        ("0.5 0.5 0.2 0.2 1", "class 0.5.*in that order"),
        ("-1 0.5 0.5 0.2 0.2", "class -1"),
        ("1 0.5 0.5 -0.2 0.2", "negative"),
        ("1 1.5 0.5 0.2 0.2", "far outside"),
    ],
    ids=range(10),
)
def test_a_yolo_line_that_is_no_box_is_named(line, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        read(LABELS + line, Boxes("yolo"))


def test_five_columns_point_to_yolo():
    with pytest.raises(gpuaug.DataError, match=r'pass Boxes\("yolo"\)'):
        read(LABELS, Boxes("cxcywh", normalized=True))


@pytest.mark.parametrize("output_format", ["xyxy", "xywh", "cxcywh", "yolo"])
def test_boxes_come_out_in_the_output_format(output_format):
    stored = torch.tensor([[8.0, 4, 20, 10]])
    expected = box_convert(stored, "xywh", output_format.replace("yolo", "cxcywh"))
    if output_format == "yolo":
        expected /= torch.tensor([80, 40, 80, 40])
    torch.testing.assert_close(
        read(stored, Boxes("xywh", output_format=output_format))["boxes"], expected
    )


def test_min_area_drops_small_boxes():
    row = read([[0, 0, 2, 9], [0, 0, 4, 5]], Boxes(min_area=20))
    assert row["kept"].tolist() == [1]


def test_coordinates_and_carried_numbers_may_be_text():
    forms = [
        [["4", "6", "20.5", "30"]],
        [[4, " 6 ", 20.5, "30"]],
        np.array([["4", "6", "20.5", "30"]]),
        ["4 6 20.5 30"],
        "4,6,20.5,30",
        '[["4", "6", "20.5", "30"]]',
        [{"ymin": "6", "xmin": "4", "xmax": "20.5", "ymax": "30"}],
    ]
    items = [{"image": PHOTO, "it": form, "ids": ["007"], "scores": ["0.5"]} for form in forms]
    (batch,) = load(items, 7, transform=[], targets={"it": Boxes(carry=["ids", "scores"])})
    for row in batch.targets["it"]:
        assert row["boxes"].tolist() == [[4, 6, 20.5, 30]]
        assert (row["ids"].tolist(), row["ids"].dtype) == ([7], torch.int64)
        assert row["scores"].tolist() == [0.5]


def test_a_carried_name_that_begins_like_a_number_is_text():
    with pytest.raises(gpuaug.DataError, match=r"Boxes carry numbers.*fields="):
        read([1, 2, 9, 9], Boxes(carry="signs"), signs=["50km"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [(["1", "2"], [1, 2]), ("1, 2", [1, 2]), ("1,0,1", [1, 0, 1]), ("9007199254740993", 2**53 + 1)],
    ids=range(4),
)
def test_values_may_be_text(value, expected):
    assert read(value, Values(torch.int64)).tolist() == expected


@pytest.mark.parametrize(
    "value",
    ["1,234", "1,234.5", "1.234,5", "1,5 2,5", ["1,5"], "12px", "2020_01", ["", "1"], [""]],
    ids=range(9),
)
def test_text_that_is_not_clearly_numbers_is_refused(value):
    with pytest.raises(gpuaug.DataError, match="text"):
        read(value, Values())


def test_boxes_from_before_they_had_an_output_format_load():
    old = Boxes("xywh")
    for name in "output_format", "min_area", "keep_crowds":
        del vars(old)[name]
    assert read([1, 2, 3, 4], pickle.loads(pickle.dumps(old)))["boxes"].tolist() == [[1, 2, 3, 4]]
