"""The recipes against the published loops' layouts and settings."""

import json
import pickle
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as vision

import gpuaug
from gpuaug import recipes
from gpuaug.cli import main, preview
from gpuaug.sources.shards.paths import find_shards
from gpuaug.transforms.plan import Plan
from tests.masks.test_multiblock import largest_z, summarize
from tests.support.references import assert_same
from tests.support.shards import jpegs, rgb, tar, write

NAMES = "ijepa", "mae", "dinov2", "imagenet_train", "imagenet_eval"
BICUBIC = vision.InterpolationMode.BICUBIC
FINISH = [vision.ToTensor(), vision.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
EVALUATION = vision.Compose([vision.Resize(256), vision.CenterCrop(224), *FINISH])


def plain(batch):
    """Tuples as lists, for assert_same."""
    return [plain(item) for item in batch] if isinstance(batch, tuple | list) else batch


def first(data):
    with data:
        return next(iter(data))


@pytest.mark.parametrize("recipe", [recipes.ijepa, recipes.mae, recipes.dino])
def test_self_supervised_recipes_take_labels_but_need_none(recipe):
    photo = np.zeros((16, 16, 3), np.uint8)
    items = [{"image": photo, "category": 5}, {"image": photo, "label": 7}]
    data = recipe(items, 2, device="cpu", shuffle=False, output=None)
    assert first(data).labels.tolist() == [-100, 7]


def test_ijepa_has_the_published_layout(small):
    data = recipes.ijepa(small, 4, device="cpu")
    assert len(data) == 23 // 4
    udata, masks_enc, masks_pred = first(data)
    assert [type(part) for part in (udata, masks_enc, masks_pred)] == [list] * 3
    assert [tensor.shape for tensor in udata] == [(4, 3, 224, 224), (4,)]
    assert (len(masks_enc), len(masks_pred)) == (1, 4)
    assert all(mask.dtype == torch.int64 and len(mask) == 4 for mask in masks_enc + masks_pred)
    assert 196 <= torch.cat(masks_enc + masks_pred, 1).max() < 256


@pytest.mark.parametrize("patch_size", [16, 14])
def test_ijepa_matches_the_measured_collator(real, patch_size):
    path = Path(real) / "mask_statistics.json"
    if not path.exists():
        pytest.skip("no statistics beside the real photos")
    published = json.loads(path.read_text())[f"ijepa_patch{patch_size}"]
    # The masks depend only on the grid, so each patch is one pixel.
    side, source = 224 // patch_size, gpuaug.InMemory([np.zeros((8, 8, 3), np.uint8)] * 1280)
    data = recipes.ijepa(source, 128, size=side, patch_size=1, steps_per_epoch=500, device="cpu")
    found = summarize((masks for _, *masks in data), side**2)
    # Among 500 comparisons, chance exceeds 4.5 standard errors once in 300 runs.
    assert largest_z(found, published) < 4.5
    photos = gpuaug.InMemory([np.zeros((8, 8, 3), np.uint8)] * 4)
    full, tiny = (
        first(recipes.ijepa(photos, 4, size=side * unit, patch_size=unit, device="cpu"))[1:]
        for unit in (patch_size, 1)
    )
    assert_same(plain(full), plain(tiny))


@pytest.mark.parametrize(
    ("name", "steps", "batches"),
    [
        ("ijepa", [vision.RandomResizedCrop(224, (0.3, 1))], 2),
        (
            "mae",
            [
                vision.RandomResizedCrop(224, (0.2, 1), interpolation=BICUBIC),
                vision.RandomHorizontalFlip(),
            ],
            2,
        ),
        ("imagenet_train", [vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()], 3),
    ],
)
def test_images_are_those_of_the_published_transform(small, name, steps, batches):
    found = list(getattr(recipes, name)(small, 8, device="cpu"))
    right = first(gpuaug.Dataset(small, 8, transform=steps + FINISH, device="cpu"))
    assert len(found) == batches
    assert_same(plain(found[0][0] if name == "ijepa" else found[0]), [right.images, right.labels])


def dino_view(size, scale, blur, solarize=0):
    return [
        vision.RandomResizedCrop(size, scale, interpolation=BICUBIC),
        vision.RandomHorizontalFlip(),
        vision.RandomApply([vision.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        vision.RandomGrayscale(0.2),
        vision.RandomApply([vision.GaussianBlur(9)], blur),
        vision.RandomSolarize(128, solarize),
    ]


def test_dinov2_has_the_published_views_and_layout(small):
    batch = first(recipes.dinov2(small, 16, device="cpu"))
    views = [dino_view(224, (0.32, 1), 0), dino_view(224, (0.32, 1), 0.9, 0.2)]
    transform = [gpuaug.Views(views + [dino_view(96, (0.05, 0.32), 0.5)] * 8), *FINISH]
    masks = gpuaug.BlockwiseMask.published()
    right = first(
        gpuaug.Dataset(small, 16, transform=transform, masks=masks, dtype=torch.half, device="cpu")
    )
    assert type(batch) is dict
    assert_same(list(batch.pop("collated_global_crops").split(16)), right.images[:2])
    assert_same(list(batch.pop("collated_local_crops").split(16)), right.images[2:])
    names = "collated_masks mask_indices_list masks_weight n_masked_patches upperbound"
    assert_same(batch, {name: right[name] for name in names.split()})
    assert batch["collated_masks"].shape == (32, 196)


def test_dinov2_copies_its_crops_only_if_they_were_mixed(small, monkeypatch):
    settings = {"size": 64, "local_size": 32, "device": "cpu"}
    mixing = {"label": "cls", "mix": gpuaug.Mix(23, mixup=1.0)}
    views = first(recipes.dinov2(small, 2, output=None, **settings, **mixing)).images
    batch = first(recipes.dinov2(small, 2, **settings, **mixing))
    assert_same(batch["collated_local_crops"], torch.cat(views[2:]))

    monkeypatch.delattr(torch, "cat")
    batch = first(recipes.dinov2(small, 2, memory_format=torch.channels_last, **settings))
    assert batch["collated_local_crops"].shape == (16, 3, 32, 32)
    assert batch["collated_local_crops"].is_contiguous(memory_format=torch.channels_last)


def test_imagenet_eval_gives_every_photo_in_order_as_torchvision_does(synthetic):
    images = torch.cat([images for images, _ in recipes.imagenet_eval(synthetic, 5, device="cpu")])
    right = torch.stack([EVALUATION(rgb(data)) for data in jpegs(synthetic).values()])
    assert (images - right).abs().max() <= 1.001 / 255 / 0.224


@pytest.fixture
def one_thread():
    """Beside other tests, torch's threads mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_a_pretrained_model_sees_the_same_classes_as_through_torchvision(real, one_thread):
    timm = pytest.importorskip("timm")
    model, shards = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        find_shards([real]),
    )
    photos, same, correct = iter(jpegs(shards).values()), [], []
    model.to(memory_format=torch.channels_last)
    with torch.inference_mode():
        for images, labels in recipes.imagenet_eval(shards, 10, device="cpu"):
            theirs = torch.stack([EVALUATION(rgb(data)) for data in islice(photos, len(images))])
            found = model(images).argmax(1)
            same += (found == model(theirs).argmax(1)).tolist()
            correct += (found == labels).tolist()
    print(f"{sum(same)} of {len(same)} the same, {sum(correct)} correct")
    assert next(photos, None) is None
    assert np.mean(same) >= 0.99
    assert np.mean(correct) >= 0.6


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_pickles_and_resumes(small, name):
    data = getattr(recipes, name)(small, 7, size=112, seed=4, device="cpu")
    copy = pickle.loads(pickle.dumps(data))
    batches = iter(data)
    next(batches)
    copy.load_state_dict(data.state_dict())
    rest = list(batches)
    assert len(rest) >= 2
    assert_same(plain(list(copy)), plain(rest))


def test_keywords_replace_the_published_values(small):
    masks = gpuaug.MultiBlockMask(4, num_targets=2)
    settings = {"transform": gpuaug.Resize((32, 32)), "drop_last": False, "device": "cpu"}
    *_, ((images, _), _, targets) = recipes.ijepa(small, 20, masks=masks, **settings)
    assert (images.shape, len(targets)) == ((3, 3, 32, 32), 2)
    masked = first(recipes.mae(small, 2, masks=gpuaug.RandomPatchMask(), output=None))
    assert masked.ids_keep.shape == (2, 49)


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        ("mae", {"masks": gpuaug.RandomPatchMask()}, "does not fit masks=.*Pass output too"),
        ("ijepa", {"masks": None}, "does not fit masks=None"),
        ("imagenet_train", {"fields": "txt"}, "does not fit fields='txt'"),
        ("mae", {"provenance": True}, "does not fit provenance=True"),
        ("mae", {"collate": list}, "does not fit collate="),
        ("imagenet_eval", {"size": (8, 9)}, "size must be one number"),
        ("dinov2", {"local_size": 224}, "local_size must differ"),
        ("dinov2", {"transform": gpuaug.Resize((32, 32))}, "must be Views"),
        ("imagenet_train", {}, "cls"),
    ],
)
def test_what_a_recipe_cannot_deliver_is_refused(name, settings, complaint):
    unlabelled = gpuaug.InMemory([np.zeros((8, 8, 3), np.uint8)])
    with pytest.raises(gpuaug.Error, match=complaint):
        first(getattr(recipes, name)(unlabelled, 1, **settings))


@pytest.mark.parametrize(("name", "rows"), [*zip(NAMES, (3, 2, 6, 1, 1), strict=True)])
def test_preview_draws_a_recipe(small, tmp_path, name, rows):
    output = tmp_path / "batch.png"
    assert main(["preview", str(small), "--recipe", name, "--count", "2", "-o", str(output)]) == 0
    assert Image.open(output).size == (70 + 2 * 174, 22 + rows * 174)


def test_preview_refuses_a_patch_size_that_nothing_uses(small, capsys):
    assert main(["preview", str(small), "--recipe", "imagenet_eval", "--patch-size", "8"]) == 1
    assert "imagenet_eval has no masks" in capsys.readouterr().err


def test_the_picture_dims_exactly_what_is_hidden():
    white = gpuaug.InMemory([np.full((224, 224, 3), 255, np.uint8)] * 2)
    views = [gpuaug.Views([], []), gpuaug.Normalize()]

    def lit(batch, row, column):
        sheet = np.asarray(preview.draw(batch, 16))[28 + 174 * row :, 76 + 174 * column :]
        return torch.tensor(sheet[:162:12, :162:12, 0].ravel() > 128)

    batch = first(gpuaug.Dataset(white, 2, transform=views, masks=gpuaug.BlockwiseMask()))
    found = [lit(batch, 2 * view + 1, sample) for view in range(2) for sample in range(2)]
    assert torch.equal(~torch.stack(found), batch.collated_masks.cpu())
    batch = first(gpuaug.Dataset(white, 2, transform=views[1], masks=gpuaug.RandomPatchMask()))
    assert torch.equal(lit(batch, 1, 1), batch.mask[1].cpu() == 0)


def test_preview_draws_frames_and_each_kind_of_tube_mask(tmp_path):
    pytest.importorskip("av")
    from tests.support.videos import video

    shard = write(tmp_path / "clips.tar", tar([(f"{i}.mp4", video(count=120)) for i in range(2)]))
    assert main(["preview", str(shard), "--recipe", "vjepa", "-o", str(tmp_path / "a.png")]) == 0
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    panels = [sheet[22 + 174 * row :][:168, 70:238].astype(int) for row in range(7)]
    assert sheet.shape[:2] == (22 + 7 * 174, 70 + 2 * 174)
    assert np.abs(panels[0] - panels[2]).mean() > 5
    for context, target in panels[3:5], panels[5:7]:  # One lights what the other dims to 0.15.
        assert np.abs(context + target - 1.15 * panels[0]).mean() < 1


def test_a_script_that_counts_its_own_epochs_repeats_no_batch_and_resumes():
    """As V-JEPA 2's, which takes `ipe` batches an epoch and calls set_epoch when they run out."""
    source, ipe = gpuaug.InMemory([np.zeros((64, 64, 3), np.uint8)] * 4), 3

    def boxes(start):
        data = recipes.mae(source, 2, size=8, steps_per_epoch=ipe, output="boxes", device="cpu")
        data.sampler.set_epoch(start)
        batches = iter(data)
        for step in range(start * ipe, 3 * ipe):
            if (batch := next(batches, None)) is None:
                data.sampler.set_epoch(step // ipe)
                batch = next(batches := iter(data))
            yield str(batch)

    whole = list(boxes(0))
    assert len(set(whole)) == 3 * ipe
    assert list(boxes(1)) == whole[ipe:]


def test_deit_has_the_steps_that_timm_builds_for_it(small):
    timm_data = pytest.importorskip("timm.data")
    published = timm_data.create_transform(
        224,
        is_training=True,
        color_jitter=0.3,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    (ours,) = Plan(recipes.deit(small, 12, device="cpu").transform).views
    (theirs,) = Plan(published).views
    # The policies list their operations in different orders. test_policies.py compares them.
    assert ours.steps[:2] == theirs.steps[:2]
    assert sorted(ours.steps[2].candidates) == sorted(theirs.steps[2].candidates)
    assert ours.steps[2].fill == theirs.steps[2].fill
    np.testing.assert_allclose(ours.normalization.gain, theirs.normalization.gain, rtol=1e-6)
    assert ours.steps[4].ratio == pytest.approx(theirs.steps[4].ratio)
    assert replace(theirs.steps[4], ratio=ours.steps[4].ratio) == ours.steps[4]


@pytest.mark.parametrize("recipe", [recipes.deit, recipes.deit3])
def test_the_deit_recipes_repeat_samples_with_other_draws_and_can_mix(small, recipe):
    images, labels = first(recipe(small, 6, size=32, device="cpu"))
    assert labels.unique(return_counts=True)[1].tolist() == [3, 3]
    assert len(images.unique(dim=0)) == 6
    assert len(first(recipe(small, 6, size=32, repeats=1, device="cpu"))[1].unique()) == 6
    _, soft = first(recipe(small, 6, size=32, mix=gpuaug.Mix(23, mixup=0.8), device="cpu"))
    assert soft.shape == (6, 23)


def test_dino_yields_a_list_of_ten_views(small):
    views, labels = first(recipes.dino(small, 2, device="cpu"))
    assert [view.shape[2] for view in views] == [224] * 2 + [96] * 8
    assert labels.shape == (2,)
