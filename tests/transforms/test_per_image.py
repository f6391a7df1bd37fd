"""PerImage, and the steps of a Compose that are wrapped in one."""

import pickle
import random
import threading

import numpy as np
import pytest
import torch
from PIL import ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

import gpuaug
from gpuaug.dataset.standins import film
from tests.support.shards import jpegs, keys, load, picture, rgb

RESIZE = gpuaug.Resize((16, 16))
INVERTERS = {"pil": ImageOps.invert, "numpy": np.invert, "tensor": torch.bitwise_not}


def images(source, steps, **settings):
    return torch.cat([batch.images for batch in load(source, transform=steps, **settings)])


def noisy(image, rng):
    return image // 2 + rng.integers(0, 100, image.shape, np.uint8)


@pytest.mark.parametrize("takes", INVERTERS)
def test_the_function_stands_between_fused_steps(small, place, takes):
    head = [gpuaug.Resize((20, 24))]
    step = gpuaug.PerImage(lambda image: INVERTERS[takes](image), takes)
    tail = [gpuaug.CenterCrop(16), gpuaug.Normalize(0.5, 0.25)]
    found = images(gpuaug.Subset(small, range(5)), [*head, step, *tail], **place).cpu()
    before = images(small, head, dtype=torch.uint8)[:5, :, 2:18, 4:20]
    torch.testing.assert_close(found, ((255 - before) / 255 - 0.5) / 0.25)


def test_a_compose_with_unknown_steps_gives_its_own_images_and_one_warning(small, caplog):
    class Border:
        def __call__(self, image):
            return ImageOps.expand(image, 3, "red")

    steps = v1.Compose(
        [
            v1.Lambda(ImageOps.mirror),
            Border(),
            v1.CenterCrop(44),
            v1.ToTensor(),
            v1.Normalize(0.4, 0.2),
        ]
    )
    expected = torch.stack(
        [steps(rgb(data)) for data in jpegs(sorted(small.glob("*.tar"))).values()]
    )
    torch.testing.assert_close(images(small, steps), expected)
    (record,) = caplog.records
    assert "Lambda and Border cannot be fused" in record.message
    assert "run on the CPU" in record.message


def test_an_unknown_step_gets_what_the_compose_would_hand_it(small):
    seen = set()

    def note(image):
        seen.add((type(image).__name__, threading.current_thread() is threading.main_thread()))
        return image

    images(
        small,
        v2.Compose([note, RESIZE, v2.ToImage(), note, RESIZE, v2.ToDtype(torch.float32, True)]),
    )
    assert seen == {("Image", False), ("Tensor", False)}


def test_a_known_step_that_cannot_be_fused_is_wrapped_with_the_reason(small, caplog):
    steps = [RESIZE, v1.RandomApply([v1.Lambda(ImageOps.invert)], p=1)]
    plain = images(small, [RESIZE], dtype=torch.uint8)
    assert torch.equal(images(small, steps, dtype=torch.uint8), 255 - plain)
    assert "it holds Lambda" in caplog.text


def test_the_generator_is_keyed_by_position_so_a_resume_is_exact(small):
    steps = [gpuaug.RandomResizedCrop(16), gpuaug.PerImage(noisy, "numpy")]
    data = load(small, transform=steps, shuffle=True, threads=2)
    batches = iter(data)
    next(batches)
    state = data.state_dict()
    rest = torch.cat([batch.images for batch in batches])
    resumed = pickle.loads(pickle.dumps(load(small, transform=steps, shuffle=True, threads=1)))
    resumed.load_state_dict(state)
    assert torch.equal(torch.cat([batch.images for batch in resumed]), rest)


PERSPECTIVE = v1.RandomPerspective(p=1)
UNFUSED = {
    "v1": [PERSPECTIVE],
    "v2": [v2.RandomPerspective(p=1), v2.RandomChannelPermutation(), v2.JPEG((5, 90))],
    "noise": [v2.ToImage(), v2.GaussianNoise(), v2.ToPILImage()],
    "choice": [v1.RandomChoice([PERSPECTIVE, ImageOps.invert], [0.7, 0.3])],
    "order": [v1.RandomApply([v1.RandomOrder([PERSPECTIVE, v1.ElasticTransform(9.0, 1.0)])], 1)],
    "accepted": [gpuaug.PerImage(v1.Compose([v1.RandomChoice([PERSPECTIVE] * 2)]))],
}


@pytest.mark.parametrize("name", UNFUSED)
def test_torchvisions_draws_follow_the_position_while_the_loop_draws_its_own(name):
    source = gpuaug.InMemory([picture(0, 16, 16)] * 12)
    settings = {"transform": UNFUSED[name], "seed": 3}
    data = load(source, **settings, threads=3)
    python_state = random.getstate()
    torch.manual_seed(0)
    whole, states, drawn = [], [], []
    for batch in data:
        whole.append(batch.images)
        states.append(data.state_dict())
        drawn += [torch.rand(()) for _ in range(200)]
    torch.manual_seed(0)
    assert drawn == [torch.rand(()) for _ in drawn]
    assert random.getstate() == python_state
    assert len(torch.cat(whole).unique(dim=0)) > 6

    resumed = load(source, **settings, threads=1)
    resumed.load_state_dict(states[0])
    assert torch.equal(torch.cat([batch.images for batch in resumed]), torch.cat(whole[1:]))


def test_keyed_draws_keep_their_distributions_and_a_generator_that_is_named():
    drawn = []

    def note(image):
        like = torch.zeros(4000)
        own = torch.rand(1, generator=torch.Generator().manual_seed(1))
        gamma = torch.distributions.Gamma(like + 2, 1).sample()
        likes = torch.rand_like(like), torch.randn_like(like), torch.randint_like(like, 2, 6)
        drawn.append([own, gamma, *likes])
        return image

    for _ in range(2):
        gpuaug.Augment([note])([picture(0)], seed=0)
    own, gamma, uniform, normal, whole = drawn[0]
    assert all(map(torch.equal, *drawn))
    assert own == torch.rand(1, generator=torch.Generator().manual_seed(1))
    assert [gamma.mean(), uniform.mean(), normal.std()] == pytest.approx([2, 0.5, 1], rel=0.05)
    assert whole.unique().tolist() == [2, 3, 4, 5]


def test_v1s_choice_keeps_its_weights_and_its_order_applies_each_step_once():
    calls = []
    a, b = (lambda image, name=name: calls.append(name) or image for name in "ab")
    photos = [picture(0, 4, 4)] * 200
    gpuaug.Augment([v1.RandomChoice([a, b], [3, 1])])(photos, seed=0)
    assert len(calls) == 200 and 130 < calls.count("a") < 170
    calls.clear()
    gpuaug.Augment([v1.RandomOrder([a, b])])(photos, seed=0)
    assert set(zip(calls[::2], calls[1::2], strict=True)) == {("a", "b"), ("b", "a")}


def swell(image):
    return np.broadcast_to(image[:1, :1], (10**6, 10**6, 3)) if len(image) > 99 else image


@pytest.mark.parametrize(
    ("steps", "height", "limit"),
    [
        ([gpuaug.Resize(256), gpuaug.PerImage(ImageOps.flip), RESIZE], 60_000, 10**8),
        ([gpuaug.Resize(16), gpuaug.RandomEqualize(), gpuaug.CenterCrop(8)], 100, 10_000),
        ([gpuaug.PerImage(swell, "numpy"), RESIZE], 100, 10**8),
        ([gpuaug.Pad(300), RESIZE], 200_000, 10**8),
        ([gpuaug.Resize((4, 600))], 200_000, 10**8),
        ([gpuaug.PerImage(ImageOps.flip), gpuaug.Resize((4, 600))], 200_000, 10**8),
        ([gpuaug.Resize(256)], 60_000, 10**8),
    ],
)
def test_an_image_that_would_grow_beyond_max_pixels_is_a_bad_sample(steps, height, limit):
    good = np.zeros((8, 8, 3), np.uint8)
    source = gpuaug.InMemory([np.zeros((height, 1, 3), np.uint8), good, good])
    (batch,) = load(source, transform=steps, max_pixels=limit, on_error="skip")
    assert batch.valid.tolist() == [False, True, True]


def test_the_limit_on_growth_names_max_pixels_and_is_lifted_by_it():
    source = gpuaug.InMemory([picture(0, 10, 10)])
    steps = [gpuaug.Resize(20), gpuaug.PerImage(ImageOps.flip), RESIZE]
    with pytest.raises(gpuaug.DataError, match=r"grow to 20x20 pixels.*max_pixels"):
        images(source, steps, max_pixels=399)
    assert len(images(source, steps, max_pixels=400)) == 1


def test_rows_views_epochs_and_steps_draw_apart():
    drawn = []

    def note(image, rng=None):
        drawn.append(rng.random())
        return image

    view = [gpuaug.PerImage(note), gpuaug.PerImage(note), RESIZE]
    data = load(gpuaug.InMemory([picture(0)] * 3), transform=gpuaug.Views(view, view))
    list(data)
    list(data)
    assert len(set(drawn)) == len(drawn) == 3 * 2 * 2 * 2


def test_views_with_and_without_a_function_share_a_batch(small, place):
    def ruin(image):
        image[...] = 0  # In place, which the other view must not see.
        return image[:30, :20]

    views = gpuaug.Views([gpuaug.PerImage(ruin, "numpy"), RESIZE], [gpuaug.CenterCrop(12)])
    batch = next(iter(load(small, transform=views, **place)))
    assert not batch.images[0].any()
    torch.testing.assert_close(batch.images[1].cpu(), images(small, [gpuaug.CenterCrop(12)])[:4])


@pytest.mark.parametrize("mode", ["HSV", "YCbCr"])
def test_another_colour_space_is_kept(mode):
    steps = v1.Compose([v1.Lambda(lambda image: image.convert(mode)), v1.ToTensor()])
    torch.testing.assert_close(gpuaug.Augment(steps)([picture(0)])[0], steps(picture(0)))


def test_augment_runs_it_too(place):
    photos = [picture(n, 20 + n, 30) for n in range(3)]
    view = [gpuaug.PerImage(ImageOps.invert), RESIZE]
    found = gpuaug.Augment(gpuaug.Views(view, [RESIZE]), **place)(photos)
    plain = gpuaug.Augment([RESIZE], **place)
    torch.testing.assert_close(found[0], plain([ImageOps.invert(photo) for photo in photos]))
    torch.testing.assert_close(found[1], plain(photos))


def test_all_frames_of_a_clip_get_the_same_draws(place):
    clip = gpuaug.Clip(3, 4)
    source = gpuaug.InMemory([film([np.asarray(picture(0))], clip)] * 2)
    steps = [gpuaug.RandomResizedCrop(16), gpuaug.ColorJitter(0.4), gpuaug.PerImage(noisy, "numpy")]
    (batch,) = load(source, transform=gpuaug.Views(steps, [RESIZE]), clip=clip, **place)
    assert batch.frame_indices.tolist() == [[0, 1, 2]] * 2
    for clips in batch.images:
        assert torch.equal(clips, clips[:, :, :1].expand_as(clips))
    assert not torch.equal(*batch.images[0])
    with pytest.raises(gpuaug.SettingsError, match="anew for each frame"):
        load(source, transform=[ImageOps.invert, RESIZE], clip=clip)


def test_geometry_is_told_only_where_it_is_known(small):
    steps = [gpuaug.CenterCrop(30), gpuaug.RandomHorizontalFlip(1), gpuaug.Resize(15)]
    fused = next(iter(load(small, transform=steps)))
    still = gpuaug.PerImage(ImageOps.invert, moves_pixels=False)
    parted = next(iter(load(small, transform=[*steps[:2], still, steps[2]])))
    for name in "boxes", "flipped", "matrices", "original_sizes":
        assert torch.equal(parted[name], fused[name])

    moving = [gpuaug.PerImage(ImageOps.mirror), RESIZE]
    batch = next(iter(load(small, transform=moving)))
    assert not {"boxes", "flipped", "matrices"} & set(batch)
    with pytest.raises(gpuaug.SettingsError, match="matrices"):
        load(small, transform=moving, output=("images", "matrices"))


def test_an_error_in_the_function_names_the_sample_and_can_be_skipped(small):
    def picky(image):
        if image.height == 41:
            raise KeyError("no")
        return image

    steps = [gpuaug.PerImage(picky), RESIZE]
    with pytest.raises(gpuaug.DataError, match="'0001' made picky raise KeyError") as caught:
        images(small, steps)
    assert isinstance(caught.value.__cause__, KeyError)
    batch = next(iter(load(small, transform=steps, on_error="skip")))
    assert batch.valid.tolist() == [True, False, True, True]
    assert keys([batch])[2:] == ["0002", "0003"]


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (gpuaug.PerImage(v1.ToTensor()), "must be uint8"),
        (gpuaug.PerImage(lambda image: [image, image]), "must be a tensor, array or Pillow"),
        (gpuaug.PerImage(lambda image: image.convert("F")), "has the mode F"),
        (gpuaug.PerImage(lambda image: np.array(image.convert("RGBA"))), "has four channels"),
        (gpuaug.PerImage(lambda image: None), "must be a tensor, array or Pillow"),
        (gpuaug.PerImage(v1.CenterCrop(8), moves_pixels=False), "was resized by CenterCrop"),
        (gpuaug.PerImage(lambda image: image), "comes out as"),
    ],
)
def test_a_wrong_result_is_refused(small, step, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        images(small, [step])


@pytest.mark.parametrize(
    ("transform", "complaint"),
    [
        ([v1.ToTensor(), v1.Lambda(abs)], "move it before ToTensor"),
        ([v1.ToTensor(), gpuaug.PerImage(abs)], "Move it before ToTensor"),
        ([gpuaug.Normalize(), abs], "any later Normalize"),
        ([gpuaug.Grayscale(), gpuaug.PerImage(abs)], "Move abs before Grayscale"),
        ([v1.ColorJitter(1), v1.Resize(8)], "ColorJitter before Resize.*Move ColorJitter after"),
        ([v2.Grayscale(3), gpuaug.ToRGB()], "has Grayscale before"),
        ([gpuaug.PerImage(abs), gpuaug.ToRGB()], "Move ToRGB to the start"),
        ([RESIZE, v2.MixUp(num_classes=3)], "mix="),
        ([RESIZE, v2.RandomChoice([v2.MixUp(num_classes=3)])], "mix="),
        ([lambda image, mask: image], "targets="),
        (ImageOps.invert, "Give its steps as a list"),
        ([v1.functional.to_tensor, v1.Normalize(0.5, 0.5)], "ToTensor or PILToTensor in its place"),
        (["resize"], "Give steps"),
    ],
)
def test_what_cannot_be_wrapped_is_refused_with_a_remedy(transform, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Augment(transform)
