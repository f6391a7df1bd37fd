"""torchvision's CocoDetection as a source, and lists of annotations as COCO has them."""

import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision import datasets, tv_tensors

import gpuaug
from gpuaug import Boxes, LabelMap
from tests.support.shards import encode, load, picture

PHOTO = np.asarray(picture(0, 24, 32))
OBJECTS = [
    {"bbox": [4, 6, 20, 10], "category_id": 3},
    {"bbox": [0, 0, 30, 20], "category_id": 1, "iscrowd": 1},
    {"bbox": [9, 9, 2.5, 4], "category_id": 18, "iscrowd": 0},
]
PLAIN = {"1.bbox": Boxes("xywh", carry="1.category_id")}


@pytest.fixture
def files(tmp_path):
    """The root and the annotations. The first image has no objects, and the last is no JPEG."""
    pytest.importorskip("pycocotools")
    photos = [encode(picture(0, 24, 32).convert(mode)) for mode in ("RGB", "YCbCr", "L", "CMYK")]
    photos.append(encode(Image.fromarray(np.dstack([PHOTO, PHOTO[..., 0]])), "PNG"))
    images, annotations = [], []
    for number, photo in enumerate(photos):
        (tmp_path / f"{number}.jpg").write_bytes(photo)
        images.append({"id": 10 + number, "file_name": f"{number}.jpg", "height": 24, "width": 32})
        for own in OBJECTS[:number]:
            x, y, w, h = own["bbox"]
            outline = [[x, y, x + w, y, x + w, y + h]]
            more = {"id": len(annotations), "image_id": 10 + number, "segmentation": outline}
            annotations.append({"iscrowd": 0, "area": w * h / 2} | own | more)
    path = tmp_path / "annotations.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return tmp_path, path


def whole(source, targets, **settings):
    (batch,) = load(
        source, len(source), transform=[], dtype=torch.uint8, targets=targets, **settings
    )
    return batch


def assert_has_images_of(batch, source):
    expected = np.stack([source[number][0] for number in range(len(source))])
    np.testing.assert_array_equal(batch.images.permute(0, 2, 3, 1), expected)


def test_coco_detection_gives_its_own_images_and_objects(files):
    source = datasets.CocoDetection(*files)
    batch = whole(source, PLAIN)
    assert_has_images_of(batch, source)
    assert batch.labels.tolist() == [-100] * 5
    for (_, objects), row in zip(source, batch.targets["1.bbox"], strict=True):
        assert row["boxes"].tolist() == [own["bbox"] for own in objects]
        assert row["1.category_id"].tolist() == [own["category_id"] for own in objects]


def test_a_wrapped_one_gives_them_too_in_a_subset_and_after_pickling(files):
    keys = "boxes", "labels", "masks", "image_id"
    wrapped = datasets.wrap_dataset_for_transforms_v2(datasets.CocoDetection(*files), keys)
    source = pickle.loads(pickle.dumps(Subset(Subset(wrapped, [4, 3, 2, 1, 0]), [1, 4, 0])))
    targets = {"1.boxes": Boxes(carry=["1.labels", "1.masks"]), "1.masks": LabelMap()}
    batch = whole(source, targets, fields=["1.image_id", "1.labels"])
    assert_has_images_of(batch, source)
    assert batch.fields["1.image_id"] == [13, 10, 14]
    assert list(map(list, batch.fields["1.labels"])) == [[3, 1, 18], [], [3, 1, 18]]
    full, empty, _ = batch.targets["1.boxes"]
    expected = source[0][1]
    assert full["boxes"].tolist() == expected["boxes"].tolist()
    assert full["1.labels"].tolist() == expected["labels"].tolist()
    assert full["1.masks"].tolist() == expected["masks"].tolist()
    assert (empty["boxes"].shape, empty["1.masks"].shape) == ((0, 4), (0, 24, 32))


@pytest.mark.parametrize("wraps", [False, True])
def test_its_jpegs_are_not_decoded_by_the_dataset(files, wraps):
    source = datasets.CocoDetection(*files)
    source = datasets.wrap_dataset_for_transforms_v2(source) if wraps else source
    converted = []
    convert = Image.Image.convert
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Image.Image, "convert", lambda *a: converted.append(a) or convert(*a))
        whole(ConcatDataset([Subset(source, np.arange(2))]), None, label=None)
    assert not converted


def test_joined_datasets_give_their_own_images_and_objects(files):
    coco = datasets.CocoDetection(*files)
    source = Subset(Subset(coco, [3, 1]) + OwnItems(*files) + coco, [0, 1, 2, 4, 7, -3])
    batch = whole(source, PLAIN)
    assert_has_images_of(batch, source)
    assert [len(row["boxes"]) for row in batch.targets["1.bbox"]] == [3, 1, 0, 2, 0, 2]


def test_a_cooker_and_fields_get_the_datasets_own_image(files):
    source = Subset(datasets.CocoDetection(*files), [1])
    (image,) = whole(source, PLAIN, fields="0").fields["0"]
    assert image == source[0][0]
    cooker = gpuaug.Cooker(lambda sample, _: {"image": sample["0"].rotate(180)})
    batch = whole(source, None, cookers=[cooker])
    np.testing.assert_array_equal(batch.images[0].permute(1, 2, 0), source[0][0].rotate(180))


class OwnItems(datasets.CocoDetection):
    def __getitem__(self, number):
        image, objects = super().__getitem__(number)
        return image.rotate(180), objects


class OwnImages(datasets.CocoDetection):
    def _load_image(self, id):
        return super()._load_image(id).rotate(180)


def with_transform(*files):
    return datasets.CocoDetection(*files, transform=lambda image: image.rotate(180))


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize("build", [OwnItems, OwnImages, with_transform])
def test_a_datasets_own_code_is_run(files, build, wraps):
    source = datasets.wrap_dataset_for_transforms_v2(build(*files)) if wraps else build(*files)
    assert_has_images_of(whole(source, None, label=None), source)


@pytest.mark.parametrize(("wraps", "name"), [(False, "1.box"), (True, "1.box"), (True, "2.boxes")])
def test_a_misspelt_name_is_an_error_though_the_first_image_has_no_objects(files, wraps, name):
    source = datasets.CocoDetection(*files)
    source = datasets.wrap_dataset_for_transforms_v2(source) if wraps else source
    with pytest.raises(gpuaug.DataError, match=r"has no (field 'box'|\.2\.boxes)"):
        whole(source, {name: Boxes()}, label=None)


def test_data_that_has_only_ids_is_not_taken_for_images_without_objects(files):
    wrapped = datasets.wrap_dataset_for_transforms_v2(datasets.CocoDetection(*files), ["image_id"])
    items = [{"image": PHOTO, "meta": {"image_id": 1}}]
    for source, name in (Subset(wrapped, [1, 4]), "1.boxes"), (items, "meta.boxes"):
        with pytest.raises(gpuaug.DataError, match=r"no field 'boxes' .* only \['image_id'\]"):
            whole(source, {name: Boxes()})


def test_polygons_are_no_masks(files):
    targets = {"1.bbox": Boxes("xywh", carry="1.segmentation"), "1.segmentation": LabelMap()}
    with pytest.raises(gpuaug.DataError, match=r"polygons.*target_keys"):
        whole(datasets.CocoDetection(*files), targets)


def test_the_wrappers_crowds_need_their_marks(files):
    targets = {"1.boxes": Boxes(keep_crowds=False)}
    wrap = datasets.wrap_dataset_for_transforms_v2
    with pytest.raises(gpuaug.DataError, match="target_keys"):
        whole(wrap(datasets.CocoDetection(*files)), targets)
    source = wrap(datasets.CocoDetection(*files), target_keys=["boxes", "labels", "iscrowd"])
    kept = [row["kept"].tolist() for row in whole(source, targets).targets["1.boxes"]]
    assert kept == [[], [0], [0], [0, 2], [0, 2]]


@pytest.mark.parametrize(
    ("members", "prefix"),
    [
        ({"objects": OBJECTS}, "objects."),
        ({"objects": np.array(OBJECTS)}, "objects."),
        ({"json": json.dumps({"annotations": OBJECTS}).encode()}, "json:annotations."),
        ({"json": json.dumps(OBJECTS).encode()}, "json:"),
        ({key: [str(own.get(key, 0)) for own in OBJECTS] for key in OBJECTS[1]}, ""),
    ],
    ids=range(5),
)
def test_lists_of_annotations_give_boxes_with_or_without_crowds(members, prefix):
    name, classes = f"{prefix}bbox", f"{prefix}category_id"
    for crowds, kept in (True, [0, 1, 2]), (False, [0, 2]):
        targets = {name: Boxes("xywh", carry=classes, keep_crowds=crowds)}
        (row,) = whole([{"image": PHOTO, **members}], targets).targets[name]
        assert row["boxes"].tolist() == [OBJECTS[place]["bbox"] for place in kept]
        assert row[classes].tolist() == [OBJECTS[place]["category_id"] for place in kept]


def test_a_whole_list_of_annotations_is_no_boxes():
    with pytest.raises(gpuaug.DataError, match=r"list of dicts.*'bbox'.*objects\.KEY"):
        whole([{"image": PHOTO, "objects": OBJECTS}], {"objects": Boxes()})


def test_boxes_that_state_another_format_are_refused_with_a_remedy():
    box = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(24, 32))
    for objects in {"box": box}, [{"box": box}, {"box": box}]:
        items = [{"image": PHOTO, "objects": objects}]
        with pytest.raises(gpuaug.DataError, match=r'Pass Boxes\("xywh", output_format="xyxy"\)'):
            whole(items, {"objects.box": Boxes()})
        batch = whole(items, {"objects.box": Boxes("xywh", output_format="xyxy")})
        assert batch.targets["objects.box"][0]["boxes"][0].tolist() == [1, 2, 4, 6]


def test_vocs_annotations_are_read_as_torchvision_reads_them(tmp_path):
    folder = tmp_path / "VOCdevkit/VOC2012"
    corners = "<xmin>4</xmin><ymin>6</ymin><xmax>20</xmax><ymax>22</ymax>"
    xml = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
    tree = {"JPEGImages/a.jpg": encode(picture(0, 24, 32)), "Annotations/a.xml": xml.encode()}
    for name, data in (tree | {"ImageSets/Main/train.txt": b"a"}).items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(data)
    name = "1.annotation.object.bndbox"
    (row,) = whole(datasets.VOCDetection(tmp_path), {name: Boxes()}).targets[name]
    wrapped = datasets.wrap_dataset_for_transforms_v2(datasets.VOCDetection(tmp_path))
    assert torch.equal(row["boxes"], wrapped[0][1]["boxes"].float())


def detr_targets(source, **settings):
    data = gpuaug.recipes.detr(source, 5, train=False, transform=[], device="cpu", **settings)
    ((_, targets),) = data
    return [{key: value.tolist() for key, value in own.items()} for own in targets]


def test_detr_takes_a_plain_coco_detection_and_bypasses_no_code(files):
    source = datasets.CocoDetection(*files)
    source.ids = source.ids[::-1]
    assert detr_targets(source) == detr_targets(files[1])[::-1]
    wrapped = datasets.wrap_dataset_for_transforms_v2(source)
    for own in OwnItems(*files), with_transform(*files), wrapped:
        with pytest.raises(gpuaug.SettingsError, match="path of its annotation file"):
            detr_targets(own)


def test_detr_takes_subsets_of_coco_detections_in_several_folders(files):
    root, path = files
    (root / "more").mkdir()
    expected = detr_targets(path)
    (root / "3.jpg").rename(root / "more/3.jpg")
    first, second = (datasets.CocoDetection(folder, path) for folder in (root, root / "more"))
    source = Subset(first, [2, 0]) + Subset(second, [3])
    assert detr_targets(source) == [expected[2], expected[0], expected[3]]


def test_detr_reads_numbers_as_text_alike(files):
    _, path = files
    expected = detr_targets(path, masks=True)
    assert [own["labels"] for own in expected] == [[], [3], [3], [3, 18], [3, 18]]
    path.write_text(json.dumps(json.loads(path.read_text(), parse_int=str, parse_float=str)))
    assert detr_targets(path, masks=True) == expected


def test_detr_takes_no_misspelt_annotations_for_a_test_set(files):
    _, path = files
    path.write_text(path.read_text().replace('"annotations"', '"Annotations"'))
    with pytest.raises(gpuaug.SettingsError, match="'annotations' is missing"):
        detr_targets(path)


def test_a_missing_file_is_named(files):
    (files[0] / "1.jpg").unlink()
    with pytest.raises(gpuaug.DataError, match=r"sample '1' .*/1\.jpg', which cannot be read"):
        whole(datasets.CocoDetection(*files), PLAIN)
