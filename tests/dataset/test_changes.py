"""A change to a loader, or to what it was given, takes effect or is refused."""

import pickle

import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import load, picture, samples
from tests.support.trees import tree

LOADERS = [gpuaug.Dataset, gpuaug.SyntheticBatches]


def first_view(images):
    return images[0] if isinstance(images, list) else images


def side(data):
    return first_view(next(iter(data)).images).shape[-1]


def resized():
    crop = transforms.RandomResizedCrop(16)
    return transforms.Compose([crop, transforms.ToTensor()]), lambda: setattr(
        crop, "size", (32, 32)
    )


def replaced():
    steps = [gpuaug.RandomResizedCrop(16)]
    return steps, lambda: steps.__setitem__(0, gpuaug.RandomResizedCrop(32))


def extended_view():
    view = v2.Compose([v2.Resize((16, 16))])
    return gpuaug.Views(view, view), lambda: view.transforms.append(v2.Pad(8))


def read_by_a_function():
    size = [16, 16]
    return [gpuaug.PerImage(lambda image: image.resize(size))], lambda: size.__setitem__(0, 32)


@pytest.mark.parametrize("make", [resized, replaced, extended_view, read_by_a_function])
def test_a_transform_that_is_changed_in_place_is_followed(small, make):
    transform, change = make()
    loaders = [kind(small, 4, transform=transform, device="cpu") for kind in LOADERS]
    augment = gpuaug.Augment(transform)
    assert list(map(side, loaders)) == [16, 16]
    change()
    assert list(map(side, loaders)) == [32, 32]
    assert first_view(augment([picture(0)])).shape[-1] == 32


def test_the_change_waits_for_the_next_iterator_and_reaches_a_copy(small):
    transform, change = resized()
    data, expected = load(small, transform=transform), load(small, transform=resized()[0])
    for batch, same in zip(data, expected, strict=True):
        change()
        assert_same(batch, same)
    assert side(pickle.loads(pickle.dumps(data))) == side(data) == 32


def test_only_another_to_rgb_empties_the_decoded_cache(small):
    transform = transforms.Compose([transforms.Resize((16, 16)), transforms.RandomPerspective()])
    data = load(small, transform=transform, decoded_cache_size="10 MB")
    hits = []
    crop = gpuaug.CenterCrop(8)
    for data.transform in transform, transform, [crop], [gpuaug.ToRGB(background=9), crop]:
        list(data)
        hits.append(data.stats()["cache_hits"] - sum(hits))
    assert [count >= len(data.dataset) for count in hits] == [False, True, True, False]


def test_another_librarys_mix_that_is_changed_in_place_is_followed(small):
    mix = v2.MixUp(num_classes=23)
    data = load(small, mix=mix)
    assert next(iter(data)).labels.shape == (4, 23)
    mix.num_classes = 30
    assert next(iter(data)).labels.shape == (4, 30)


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("is_subclass", [False, True])
def test_assigning_a_setting_raises_and_the_transform_is_followed(small, kind, is_subclass):
    kind = type("Mine", (kind,), {}) if is_subclass else kind
    data = kind(small, 4, transform=gpuaug.Resize((16, 16)), device="cpu")
    for name in "batch_size", "seed", "shuffle", "drop_last", "mix", "output", "collate_fn":
        with pytest.raises(gpuaug.SettingsError, match=f"Assigning {name} would change no batch"):
            setattr(data, name, 8)
    data.batch_size = 4
    data.transform = gpuaug.Resize((32, 32))
    assert next(iter(data)).images.shape == (data.batch_size, 3, 32, 32)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_subclass_may_keep_what_it_passes_on_but_no_other_transform(small, kind):
    class Mine(kind):
        def __init__(self, before, after):
            self.transform = before
            super().__init__(small, 4, transform=steps, seed=3, device="cpu")
            self.transform, self.seed, self.batch_size, self.note = after, 3, 4, "mine"

    steps = [gpuaug.Resize((16, 16))]
    assert side(Mine(steps, steps)) == 16
    for pair in (abs, steps), (steps, [gpuaug.Resize((32, 32))]):
        with pytest.raises(gpuaug.SettingsError, match=r"Mine sets self\.transform to something"):
            Mine(*pair)


@pytest.mark.parametrize(
    "join",
    [
        gpuaug.Blend,
        lambda both: gpuaug.Repeated(gpuaug.Subset(gpuaug.Blend(both), range(5)), 1),
        lambda both: gpuaug.Blend([both[0], gpuaug.Blend([gpuaug.Subset(both[1], [0, 1])])]),
        torch.utils.data.ConcatDataset,
    ],
    ids=["blend", "wrapped", "nested", "concatenated"],
)
def test_sources_whose_class_names_differ_never_share_numbers(tmp_path, join):
    names = ["ant", "bee", "cat"]
    roots = [
        tree(tmp_path / "first", [f"{name}/0.jpg" for name in names]),
        tree(tmp_path / "second", ["ant/0.jpg", "cat/0.jpg"]),
    ]
    clashing = join([gpuaug.ImageFolder(root) for root in roots])
    with pytest.raises(gpuaug.SettingsError, match="class 1 is 'bee' in the first and 'cat'"):
        load(clashing)
    assert not hasattr(load(clashing, label=None).dataset, "classes")
    assert len(samples(clashing, label=lambda sample: 7)) == 5
    joined = join([gpuaug.ImageFolder(root, classes=names) for root in roots])
    assert [label for _, label in samples(joined)] == [0, 1, 2, 0, 2]
    assert load(joined).dataset.classes == names


def test_a_new_transforms_to_rgb_reaches_the_images_that_cookers_get():
    source = gpuaug.InMemory([Image.new("RGBA", (8, 8))] * 4)
    data = load(source, label=None, collate=lambda rows: rows[0]["image"][0, 0].tolist())
    for colour in (255, 0, 0), (0, 0, 255):
        data.transform = [gpuaug.ToRGB(background=colour), gpuaug.Resize((8, 8))]
        assert next(iter(data)).samples == list(colour)


def test_packing_goes_on_across_a_change_of_transform(small):
    packing = gpuaug.Packing(5, group=lambda rows: [[0, 1], [2], [3, 4]], merge=lambda two: two[0])
    settings = {"transform": gpuaug.Resize((16, 16)), "packing": packing, "steps_per_epoch": 2}
    data, unchanged = load(small, **settings), load(small, **settings)
    list(data), list(unchanged)
    data.transform = gpuaug.Resize((32, 32))
    for batch, same in zip(data, unchanged, strict=True):
        assert (batch.sample_keys, batch.images.shape[-1]) == (same.sample_keys, 32)
    assert data.state_dict() == unchanged.state_dict()
