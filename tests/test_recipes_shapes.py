"""The recipes sdxl, naflex and detr against their peers' rules, models and loops."""

import codecs
import json
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional

import gpuaug
from gpuaug import recipes
from tests.support.hugging_face import import_or_skip
from tests.support.references import assert_same
from tests.support.shards import encode, tar, write

SIZES = [(48, 64), (64, 40), (50, 50), (30, 90)] * 2
COLOURS = {1: (250, 0, 0), 7: (0, 250, 0), 90: (0, 0, 250)}  # Of the objects, by category.
LEVEL = 1.001 / 255


def smooth(number, size):
    pattern = np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(pattern).resize(size[::-1], Image.BICUBIC)


PHOTOS = [smooth(number, size) for number, size in enumerate(SIZES)]


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    members = []
    for number, photo in enumerate(PHOTOS):
        members += [(f"{number}.png", encode(photo, "PNG")), (f"{number}.txt", b"%d" % number)]
        members += [(f"{number}.cls", b"%d" % (number % 4))]
    return write(tmp_path_factory.mktemp("shapes") / "photos.tar", tar(members))


def coco_object(image_id, category, box, **more):
    left, top, width, height = box
    polygon = [left, top, left + width, top, left + width, top + height, left, top + height]
    own = {"bbox": box, "area": width * height, "iscrowd": 0, "segmentation": [polygon]}
    return {"image_id": image_id, "category_id": category, **own, **more}


def coco_document():
    """Image 30 has no objects. Image 10 has a crowd, a box to clip, and two to drop."""
    sizes = {20: (60, 40), 10: (48, 64), 30: (20, 70), 40: (50, 50)}
    images = [
        {"id": number, "file_name": f"{number}.png", "height": height, "width": width}
        for number, (height, width) in sizes.items()
    ]
    objects = [
        coco_object(10, 1, [4, 4, 20, 16]),
        coco_object(10, 1, [0, 30, 8, 8], iscrowd=1),
        coco_object(10, 90, [44, 28, 60, 40]),
        coco_object(10, 7, [30, 10, 0, 5]),
        coco_object(10, 7, [70, 10, 5, 5]),
        coco_object(20, 7, [10, 20, 20, 30]),
        coco_object(40, 90, [5, 10, 30, 25]),
    ]
    return {"images": images, "annotations": objects, "categories": []}


def scene(image, objects):
    pixels = np.zeros((image["height"], image["width"], 3), np.uint8)
    for own in objects:
        left, top, width, height = own["bbox"]
        if own["image_id"] == image["id"] and not own["iscrowd"]:
            pixels[top : top + height, left : left + width] = COLOURS[own["category_id"]]
    return Image.fromarray(pixels)


@pytest.fixture
def coco(tmp_path):
    """The annotation file, in COCO's own folders."""
    document = coco_document()
    for folder in "annotations", "train2017":
        (tmp_path / folder).mkdir()
    for image in document["images"]:
        scene(image, document["annotations"]).save(tmp_path / "train2017" / image["file_name"])
    path = tmp_path / "annotations" / "instances_train2017.json"
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(document).encode())
    return path


def small_detr(source, batch_size, **options):
    steps = [gpuaug.RandomShortestSize([48, 64], 96), gpuaug.RandomHorizontalFlip()]
    return recipes.detr(source, batch_size, **({"transform": steps, "device": "cpu"} | options))


def test_sdxls_conditioning_says_where_each_image_was_cut(shard):
    data = recipes.sdxl(shard, 2, size=64, flip=True, fields="txt", device="cpu")
    seen, shapes, flips = [], set(), set()
    for batch in [*data, *data]:
        shapes.add(tuple(batch["pixel_values"].shape[2:]))
        rows = batch["original_sizes"], batch["crop_top_lefts"], batch["target_sizes"]
        for image, caption, *pairs in zip(batch["pixel_values"], batch["txt"], *rows, strict=True):
            original, corner, target = pairs
            assert len(original + corner + target) == 6  # As the script joins them.
            assert (original, target) == (SIZES[int(caption)], image.shape[1:])
            scale = max(target[0] / original[0], target[1] / original[1])
            size = [int(side * scale + 0.5) for side in original]
            resized = functional.to_tensor(functional.resize(PHOTOS[int(caption)], size))
            errors = [
                (functional.crop(either, *corner, *target) - (image + 1) / 2).abs().max()
                for either in (resized, resized.flip(2))
            ]
            assert min(errors) <= LEVEL
            flips.add(np.argmin(errors))
            seen.append(int(caption))
    assert (sorted(seen), len(shapes), flips) == (sorted([*range(8)] * 2), 3, {0, 1})


def test_sdxl_keeps_the_buckets_that_its_source_has(shard):
    (batch,) = recipes.sdxl(gpuaug.Bucketed(shard, [(32, 32)]), 8, random_crop=False, shuffle=False)
    assert batch["target_sizes"] == [(32, 32)] * 8
    assert batch["crop_top_lefts"][2:4] == [(0, 0), (0, 32)]


@pytest.mark.slow
def test_naflex_validates_on_what_timms_loader_gives(shard):
    timm_data = pytest.importorskip("timm.data")
    settings = {"interpolation": "bicubic", "mean": [0.5] * 3, "std": [0.5] * 3}
    transform = timm_data.create_transform(
        naflex=True, patch_size=8, max_seq_len=30, patchify=True, **settings
    )
    samples = [(transform(photo), number % 4) for number, photo in enumerate(PHOTOS)]
    theirs, labels = timm_data.naflex_dataset.NaFlexCollator(30)(samples)
    ((ours, found),) = recipes.naflex(shard, 9, patch_size=8, length=30, train=False, device="cpu")
    assert (ours.pop("patches") - theirs.pop("patches")).abs().max() <= 2 * LEVEL
    assert_same([ours, found], [theirs, labels])


def test_naflex_trains_on_crops_of_about_each_photos_own_ratio():
    wide = gpuaug.InMemory([np.zeros((100, 500, 3), np.uint8)] * 200, [0] * 200)
    (batch,) = recipes.naflex(wide, 200, patch_size=2, length=64, output=None, device="cpu")
    heights, widths = batch.boxes[:, 2:].T
    ratios, areas = widths / heights / 5, widths * heights / 50_000
    assert 0.72 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.37
    assert 0.075 < areas.min() < 0.12 and areas.max() > 0.85
    assert 60 < batch.flipped.sum() < 140


def test_detr_reads_cocos_file_as_it_is(coco):
    (samples, targets), _ = recipes.detr(coco, 3, train=False, device="cpu")
    assert [target["image_id"].item() for target in targets] == [10, 20, 30]
    sizes = [[800, 1066], [1200, 800], [381, 1333]]
    assert [target["size"].tolist() for target in targets] == sizes
    images, mask = samples.to("cpu").decompose()
    assert images.shape == (3, 3, 1200, 1333)
    for image, padding, (height, width) in zip(images, mask, sizes, strict=True):
        assert padding.sum() == padding.numel() - height * width
        assert not padding[:height, :width].any()
        assert not image[:, height:].any() and not image[:, :, width:].any()
    right = {
        "boxes": torch.tensor([[14, 12, 20, 16], [54, 38, 20, 20]]) / torch.tensor([64, 48] * 2),
        "labels": torch.tensor([1, 90]),
        "area": torch.tensor([320, 2400]) * 800 * 1066 / (48 * 64),
        "iscrowd": torch.tensor([0, 0]),
        "image_id": torch.tensor([10]),
        "orig_size": torch.tensor([48, 64]),
        "size": torch.tensor(sizes[0]),
    }
    torch.testing.assert_close(targets[0], right)
    assert (targets[2]["boxes"].shape, targets[2]["labels"].dtype) == ((0, 4), torch.int64)


@pytest.mark.slow
def test_detrs_boxes_and_masks_lie_on_their_objects_in_training(coco):
    pytest.importorskip("pycocotools")
    data = recipes.detr(coco, 2, masks=True, steps_per_epoch=10, device="cpu")
    usual, checked, sides = gpuaug.Normalize(), 0, set()
    for samples, targets in data:
        for image, target in zip(samples.tensors, targets, strict=True):
            height, width = target["size"].tolist()
            sides.add(min(height, width))
            assert target["masks"].shape == (len(target["boxes"]), height, width)
            objects = zip(target["boxes"], target["labels"].tolist(), target["masks"], strict=True)
            for box, label, mask in objects:
                channel = int(np.argmax(COLOURS[label]))
                lit = image[channel, :height, :width] * usual.std[channel] + usual.mean[channel]
                assert ((lit > 0.49) != mask).float().mean() < 0.003
                rows, columns = mask.any(1).nonzero(), mask.any(0).nonzero()
                edges = torch.cat([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
                corners = torch.cat([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2])
                assert (corners * torch.tensor([width, height] * 2) - edges).abs().max() <= 1
                checked += 1
    assert checked >= 15 and len(sides) >= 5


def test_detrs_masks_may_be_run_lengths(coco):
    tools = pytest.importorskip("pycocotools.mask")
    right = np.zeros((48, 64), np.uint8, order="F")
    right[:, 5:7] = 1
    packed = tools.encode(right)["counts"].decode()
    document = coco_document()
    document["annotations"] = [
        coco_object(10, 1, [5, 0, 2, 48], segmentation={"size": [48, 64], "counts": counts})
        for counts in (packed, [5 * 48, 2 * 48, 57 * 48])
    ]
    coco.write_text(json.dumps(document))
    ((_, targets),) = small_detr(coco, 4, train=False, masks=True, transform=[])
    assert_same(targets[0]["masks"], torch.tensor(np.stack([right, right]) > 0))


def test_detr_takes_shards_and_a_folder_of_ones_own(coco, tmp_path):
    document, members = coco_document(), []
    for number in 10, 20, 30, 40:
        own = [found for found in document["annotations"] if found["image_id"] == number]
        members += [
            (f"{number}.png", (tmp_path / "train2017" / f"{number}.png").read_bytes()),
            (f"{number}.json", json.dumps({"image_id": number, "annotations": own}).encode()),
        ]
    ((images, right),) = small_detr(coco, 4, train=False)
    moved = coco.rename(tmp_path / "objects.json")
    with pytest.raises(gpuaug.SettingsError, match="root="):
        recipes.detr(moved, 4)
    shard = write(tmp_path / "coco.tar", tar(members))
    for source, options in (shard, {}), (moved, {"root": tmp_path / "train2017"}):
        ((samples, targets),) = small_detr(source, 4, train=False, **options)
        assert_same([samples.tensors, targets], [images.tensors, right])


IMAGE = {"id": 1, "file_name": "a.png"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("path,label", "is not JSON"),
        ([{"image_id": 1, "score": 0.5}], "it holds a list"),
        ({"shards": []}, "'images' is missing"),
        ({"images": []}, "lists no images"),
        ({"images": [IMAGE, IMAGE]}, "id 1 comes twice"),
        ({"images": [IMAGE], "annotations": [{"image_id": 1, "caption": ""}]}, "'bbox' is missing"),
        (
            {"images": [IMAGE], "annotations": [coco_object(2, 1, [0] * 4)]},
            "2, which is not listed",
        ),
    ],
)
def test_detr_refuses_a_file_that_is_something_else(tmp_path, content, complaint):
    path = tmp_path / "other.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(gpuaug.SettingsError, match=rf"other\.json .*{complaint}"):
        recipes.detr(path, 2)


@pytest.mark.parametrize(
    ("part", "change", "complaint"),
    [
        ("images", {"height": 40, "width": 60}, r"annotations for one of \(40, 60\)"),
        ("annotations", {"bbox": [1, 2, 3]}, "no even array"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "NaN"),
        ("annotations", {"category_id": 1.5}, "category_id must be a whole number"),
        ("annotations", {"segmentation": []}, "without a segmentation"),
        ("annotations", {"segmentation": [[0, 0, 1e9, 0, 9, 9]]}, "far outside"),
        ("annotations", {"segmentation": {"size": [48, 64], "counts": [5]}}, "do not add up"),
    ],
)
def test_bad_annotations_make_a_sample_that_can_be_skipped(coco, part, change, complaint):
    pytest.importorskip("pycocotools")
    document = coco_document()
    document[part][0] |= change
    coco.write_text(json.dumps(document))
    with pytest.raises(gpuaug.DataError, match=complaint):
        list(small_detr(coco, 4, masks=True))
    (batch,) = small_detr(coco, 4, masks=True, on_error="skip", filler="ignore", output=None)
    (row,) = (~batch.valid).nonzero()
    assert len(batch.targets["json"][row]["masks"]) == 0


def flat(value):
    if isinstance(value, dict):
        return {name: flat(item) for name, item in value.items()}
    return [flat(item) for item in value] if isinstance(value, tuple | list) else value


def test_they_pickle_and_resume(shard, coco):
    loaders = [
        recipes.sdxl(shard, 2, size=64, device="cpu"),
        recipes.naflex(shard, 2, patch_size=4, length=20, device="cpu"),
        small_detr(coco, 1),
    ]
    for data in loaders:
        copy = pickle.loads(pickle.dumps(data))
        batches = iter(data)
        next(batches)
        copy.load_state_dict(data.state_dict())
        rest = list(batches)
        assert len(rest) == 3
        assert_same(flat(list(copy)), flat(rest))


@pytest.mark.slow
@pytest.mark.kernel
def test_the_kernels_give_the_same_batches(shard, coco, on_kernel):
    def first_batches(**place):
        loaders = [
            recipes.sdxl(shard, 2, size=32, flip=True, **place),
            recipes.naflex(shard, 2, patch_size=4, length=20, **place),
            small_detr(coco, 2, **place),
        ]
        return [flat(next(iter(data))) for data in loaders]

    found, right = first_batches(**on_kernel), first_batches(device="cpu")
    # Each of the jitter's three steps may round the other way, and a level is 2 / 255 here.
    torch.testing.assert_close(found, right, atol=6 * LEVEL, rtol=0, check_device=False)


def test_detr_leaves_photos_as_they_are_stored(coco):
    path = coco.parent.parent / "train2017" / "10.png"
    ((images, targets),) = small_detr(coco, 4, train=False)
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation: a quarter turn.
    Image.open(path).save(path, exif=exif)
    assert_same(flat(list(small_detr(coco, 4, train=False))), flat([(images, targets)]))
    with pytest.raises(gpuaug.DataError, match="pass exif=False"):
        list(small_detr(coco, 4, exif=True))


def test_a_layout_that_the_output_cannot_take_is_refused(shard, coco):
    with pytest.raises(gpuaug.SettingsError, match="does not fit layout="):
        recipes.naflex(shard, 2, layout=gpuaug.Patches(16))
    with pytest.raises(gpuaug.SettingsError, match="does not fit layout='list'"):
        recipes.detr(coco, 2, layout="list")
    samples, _ = next(iter(small_detr(coco, 2, layout=gpuaug.Padded(multiple=128))))
    assert samples.mask.shape == (2, 128, 128)


@pytest.fixture
def transformers():
    return import_or_skip("transformers")


def assert_learns(model, data, loss_of, *, steps, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    losses = []
    for batch in islice((batch for _ in range(steps) for batch in data), steps):
        loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.mean(losses[-8:]) < 0.7 * np.mean(losses[:4]), losses


@pytest.mark.slow
def test_a_tiny_sdxl_learns(shard, transformers):
    diffusers = pytest.importorskip("diffusers")
    unet = diffusers.UNet2DConditionModel(
        in_channels=3,
        out_channels=3,
        block_out_channels=(16, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=8,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + 8,
    )
    scheduler = diffusers.DDPMScheduler()

    def loss_of(batch):
        images = batch["pixel_values"]
        noise, times = torch.randn_like(images), torch.randint(300, 1000, (len(images),))
        rows = batch["original_sizes"], batch["crop_top_lefts"], batch["target_sizes"]
        time_ids = torch.tensor([a + b + c for a, b, c in zip(*rows, strict=True)]).float()
        texts = torch.eye(8)[[int(caption) for caption in batch["txt"]]]
        added = {"time_ids": time_ids, "text_embeds": texts}
        noisy = scheduler.add_noise(images, noise, times)
        found = unet(noisy, times, texts[:, None], added_cond_kwargs=added).sample
        return torch.nn.functional.mse_loss(found, noise)

    data = recipes.sdxl(shard, 2, size=16, fields="txt", device="cpu")
    assert_learns(unet, data, loss_of, steps=30, rate=5e-3)


@pytest.mark.slow
def test_a_tiny_naflex_vit_learns():
    timm = pytest.importorskip("timm")
    shape = {"patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
    model = timm.create_model("naflexvit_base_patch16_gap", num_classes=3, **shape)
    colours = list(COLOURS.values())
    photos = [Image.new("RGB", size, colours[i % 3]) for i, size in enumerate(SIZES)]
    source = gpuaug.InMemory(photos, np.arange(8) % 3)

    def loss_of(batch):
        inputs, labels = batch
        return torch.nn.functional.cross_entropy(model(inputs), labels)

    data = recipes.naflex(source, 8, patch_size=8, length=24, device="cpu")
    assert_learns(model, data, loss_of, steps=25, rate=5e-3)


@pytest.mark.slow
def test_a_tiny_detr_learns(coco, transformers):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sides = {
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=4, num_labels=91, dropout=0.0, **sides
    )
    model = transformers.DetrForObjectDetection(config)

    def loss_of(batch):
        samples, targets = batch
        labels = [target | {"class_labels": target["labels"]} for target in targets]
        return model(samples.tensors, pixel_mask=~samples.mask, labels=labels).loss

    assert_learns(model, small_detr(coco, 4), loss_of, steps=30, rate=5e-3)


def test_detr_refuses_centred_images():
    with pytest.raises(gpuaug.SettingsError, match="top left"):
        gpuaug.recipes.detr("unread.json", 2, layout=gpuaug.Padded(center=True))
