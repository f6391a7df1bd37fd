"""output="model": what the dict holds, and that Hugging Face's models take it."""

import json

import pytest
import torch
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2

import gpuaug
from tests.support.hugging_face import import_or_skip
from tests.support.references import assert_same
from tests.support.shards import encode, load, photo_shard, picture, tar, write

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
ENCODER = {**TINY, "num_attention_heads": 2}
VISION = {**ENCODER, "image_size": 16, "patch_size": 8}
CLASSES = {"num_labels": 4}
SQUARE = {"height": 16, "width": 16}
CROPPED = {"size": 18, "crop_size": 16}
# Image 2 has no objects. Image 1 has a crowd, a box that is cut, and one thinner than a pixel.
SIZES = [(48, 64), (70, 40), (30, 30)]
OBJECTS = [
    (0, 3, [4, 6, 30, 20], 0),
    (1, 1, [2, 2, 20, 50], 1),
    (1, 2, [25.5, 30, 20, 25], 0),
    (1, 0, [3, 3, 0.5, 9], 0),
]


@pytest.fixture
def shard(tmp_path):
    return photo_shard(tmp_path / "photos.tar", range(3))


@pytest.fixture
def captioned(tmp_path):
    members = []
    for number in range(3):
        notes = json.dumps({"input_ids": [number, 7]}).encode()
        members += [
            (f"{number}.jpg", encode(picture(number))),
            (f"{number}.json", notes),
            (f"{number}.seg.png", encode(picture(number).quantize(4), "PNG")),
            (f"{number}.txt", b"a" * (number + 1)),
        ]
    return write(tmp_path / "captioned.tar", tar(members))


@pytest.fixture(scope="module")
def transformers():
    return import_or_skip("transformers")


def first(source, **settings):
    return next(iter(load(source, **{"output": "model", **settings})))


def tokenize(samples):
    lengths = torch.tensor([len(sample["txt"]) for sample in samples])
    return {"input_ids": lengths[:, None].repeat(1, 4)}


def test_plain_steps_give_pixel_values_and_labels(shard):
    found, usual = first(shard), first(shard, output=None)
    assert type(found) is dict
    assert_same(found, {"pixel_values": usual.images, "labels": usual.labels})


def test_labels_are_left_out_where_there_are_none(shard, captioned):
    assert list(first(shard, label=None)) == ["pixel_values"]
    assert list(first(captioned, image="jpg")) == ["pixel_values"]
    scored = [(picture(0), {"score": 0.5})]
    assert list(first(scored, targets={"1.score": gpuaug.Values()})) == ["pixel_values", "score"]
    assert list(next(iter(gpuaug.SyntheticBatches(shard, 2, label=None, output="model")))) == [
        "pixel_values"
    ]


def test_a_rank_with_only_fillers_has_the_same_keywords(shard, captioned):
    settings = {"rank": 3, "world_size": 4, "filler": "ignore", "batch_size": 1, "seed": 0}
    assert first(shard, **settings)["labels"].tolist() == [-100]
    assert list(first(captioned, image="jpg", **settings)) == ["pixel_values"]


def test_mix_is_refused_since_models_would_take_its_labels_for_several(shard):
    for kind in gpuaug.Dataset, gpuaug.SyntheticBatches:
        with pytest.raises(gpuaug.SettingsError, match="cannot go with mix"):
            kind(shard, 2, mix=gpuaug.Mix(1000, mixup=1.0), output="model")


def test_labels_from_collate_take_the_place_of_class_numbers(shard):
    assert first(shard, collate=lambda samples: {"labels": [7] * 3})["labels"] == [7] * 3


def test_a_batch_without_images_has_no_keywords_for_them(tmp_path):
    members = [("0.txt", b"a"), ("1.0.jpg", encode(picture(0, 8, 8))), ("1.txt", b"aa")]
    settings = {"image": "*.jpg", "layout": gpuaug.Patches(4), "collate": tokenize}
    shard = write(tmp_path / "0.tar", tar(members))
    batches = load(shard, 1, transform=gpuaug.CenterCrop(8), output="model", **settings)
    assert [len(batch) for batch in batches] == [1, 3]


def test_a_crop_leaves_no_area_larger_than_its_box():
    sample = {"image": picture(0, 40, 40), "boxes": [[0, 0, 20, 20], [12, 12, 22, 22]]}
    sample |= {"labels": [1, 2], "area": [400, 50]}
    targets = {"boxes": gpuaug.Boxes(carry=["labels", "area"])}
    steps = [gpuaug.CenterCrop(20), gpuaug.Resize(40)]
    (found,) = first([sample], transform=steps, targets=targets, label=None)["labels"]
    assert found["area"].tolist() == pytest.approx([20 * 20, 4 * 50])


def test_targets_and_collate_add_keywords(captioned):
    targets = {"json:input_ids": gpuaug.Values(torch.int64), "seg.png": gpuaug.LabelMap()}
    found = first(captioned, image="jpg", targets=targets)
    assert found["input_ids"].tolist() == [[0, 7], [1, 7], [2, 7]]
    usual = first(captioned, image="jpg", targets=targets, output=None)
    assert_same(found["labels"], usual.targets["seg.png"])
    assert first(captioned, image="jpg", collate=tokenize)["input_ids"][:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": "txt"}, "no keyword for fields"),
        ({"layout": "list"}, 'no keyword for layout="list"'),
        ({"masks": gpuaug.RandomPatchMask()}, "no keyword for masks"),
        ({"transform": gpuaug.Views([gpuaug.CenterCrop(8)])}, "no keyword for Views"),
        ({"targets": {"seg.png": gpuaug.Paired()}}, "no keyword for the Paired"),
        ({"targets": {"json:boxes": gpuaug.Boxes()}}, "need their classes"),
        ({"targets": {"a.png": gpuaug.LabelMap(), "labels": gpuaug.Values()}}, "both be labels"),
        ({"collate": lambda samples: {"pixel_values": 0}}, "collate gives pixel_values"),
        ({"collate": list}, "collate must return a dict"),
    ],
)
def test_what_a_model_would_not_get_is_refused(captioned, settings, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        first(captioned, image="jpg", **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "settings", "model", "config"),
    [
        ("ViT", {"size": SQUARE}, "ViT", VISION),
        ("CLIP", CROPPED, "CLIP", {"vision_config": VISION, "text_config": ENCODER}),
        ("Siglip", {"size": SQUARE}, "Siglip", {"vision_config": VISION, "text_config": ENCODER}),
        ("Bit", CROPPED, "Dinov2", VISION),
        ("ConvNext", {"size": 32}, "ConvNext", {"hidden_sizes": [4] * 4, "depths": [1] * 4}),
        (
            "Siglip2",
            {"patch_size": 8, "max_num_patches": 9},
            "Siglip2",
            {"vision_config": {**ENCODER, "patch_size": 8}, "text_config": ENCODER},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_classifier_takes_the_batch(transformers, shard, processor, settings, model, config):
    processor = getattr(transformers, f"{processor}ImageProcessor")(**settings)
    config = getattr(transformers, f"{model}Config")(**config, **CLASSES)
    result = getattr(transformers, f"{model}ForImageClassification")(config)(
        **first(shard, transform=processor)
    )
    wanted = torch.nn.functional.cross_entropy(result.logits, torch.arange(3))
    torch.testing.assert_close(result.loss, wanted)


@pytest.mark.slow
def test_clip_takes_the_tokens_of_collate(transformers, captioned):
    config = transformers.CLIPConfig(vision_config=VISION, text_config=ENCODER)
    processor = transformers.CLIPImageProcessor(**CROPPED)
    batch = first(captioned, image="jpg", transform=processor, collate=tokenize)
    assert transformers.CLIPModel(config)(**batch).logits_per_image.shape == (3, 3)


@pytest.fixture
def coco(tmp_path):
    pytest.importorskip("pycocotools")
    images = []
    for number, (height, width) in enumerate(SIZES):
        picture(number, height, width).save(tmp_path / f"{number}.jpg")
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "height": height, "width": width}
        )
    keys = "image_id", "category_id", "bbox", "iscrowd"
    objects = [
        {"id": number, "area": 90.0 + number, **dict(zip(keys, own, strict=True))}
        for number, own in enumerate(OBJECTS)
    ]
    (tmp_path / "all.json").write_text(json.dumps({"images": images, "annotations": objects}))
    return CocoDetection(tmp_path, tmp_path / "all.json")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["Pil", ""])
@pytest.mark.parametrize("size", [{"shortest_edge": 40, "longest_edge": 60}, SQUARE], ids=list)
@pytest.mark.parametrize("wrapped", [False, True])
def test_detrs_labels_equal_its_processors(transformers, coco, form, size, wrapped):
    kind = getattr(transformers, f"DetrImageProcessor{form}")
    processor = kind(size=size, do_pad=size is not SQUARE)
    images, objects = zip(*(coco[number] for number in range(3)), strict=True)
    annotations = [{"image_id": number, "annotations": own} for number, own in enumerate(objects)]
    wanted = processor(list(images), annotations, return_tensors="pt")["labels"]

    targets = {"1.bbox": gpuaug.Boxes("xywh", carry=["1.category_id", "1.area"])}
    if wrapped:
        keys = "boxes", "labels", "area", "iscrowd", "image_id"
        coco = wrap_dataset_for_transforms_v2(coco, target_keys=keys)
        boxes = gpuaug.Boxes(carry=["1.labels", "1.area"])
        targets = {"1.boxes": boxes, "1.image_id": gpuaug.Values(torch.int64)}
    found = first(coco, transform=processor, targets=targets)["labels"]
    for own, theirs in zip(found, wanted, strict=True):
        theirs = {key: theirs[key] for key in theirs if wrapped or key != "image_id"}
        torch.testing.assert_close(own, theirs)


@pytest.mark.slow
def test_detr_takes_the_batch(transformers, coco):
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, **layers, **CLASSES)
    model = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessorPil(do_resize=False)
    images, objects = zip(*(coco[number] for number in range(3)), strict=True)
    annotations = [{"image_id": number, "annotations": own} for number, own in enumerate(objects)]
    wanted = model(**processor(list(images), annotations, return_tensors="pt")).loss

    targets = {"1.bbox": gpuaug.Boxes("xywh", carry="1.category_id")}
    settings = {"transform": processor, "targets": targets}
    torch.testing.assert_close(model(**first(coco, **settings)).loss, wanted)
    made_up = gpuaug.SyntheticBatches(coco, 2, output="model", device="cpu", **settings)
    assert model(**next(iter(made_up))).loss.isfinite()
