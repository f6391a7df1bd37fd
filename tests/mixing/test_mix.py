"""Mix, judged by its results alone: images of one level each show what went into a row."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import gpuaug
from tests.conftest import GPU
from tests.support.references import assert_same
from tests.support.shards import load, photo_shard, picture

DEIT = gpuaug.Mix(23, mixup=0.8, cutmix=1.0, smoothing=0.1)
SIZE = 12, 20


def stats():
    """Asked for late, so that the kernels' tests run on a machine without it."""
    return pytest.importorskip("scipy.stats")


def timm_mixup(**settings):
    return pytest.importorskip("timm.data").Mixup(**settings)


def flat(rows, size=SIZE):
    """Row i is all of level i, and has label i."""
    return gpuaug.InMemory([np.full((*size, 3), i, np.uint8) for i in range(rows)], range(rows))


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("dtype", "shape", "memory_format", "tolerance"),
    [
        (torch.float32, (7, 3, 30, 25), torch.contiguous_format, 1e-4),
        (torch.uint8, (7, 3, 9, 13), torch.channels_last, 0.5001),
        (torch.float16, (7, 1, 9, 13), torch.contiguous_format, 0.13),
        (torch.bfloat16, (7, 3, 2, 9, 13), torch.channels_last_3d, 1.0),
    ],
)
def test_a_row_is_the_blend_or_the_paste_that_its_label_tells(
    place, dtype, shape, memory_format, tolerance
):
    images = (255 * noise(*shape)).to(place["device"], dtype, memory_format=memory_format)
    before = images.cpu().float().clone()
    mix = gpuaug.Mix(7, mixup=4.0, cutmix=4.0)
    mixed, soft = mix(images, torch.arange(7), seed=3, backend=place["backend"])
    assert torch.equal(images.cpu().float(), before)
    assert (mixed.dtype, mixed.stride()) == (dtype, images.stride())
    kinds = []
    for row, (found, label) in enumerate(zip(mixed.cpu().float(), soft.cpu(), strict=True)):
        own, other = before[row], before[6 - row]
        if row == 3:
            assert torch.equal(found, own) and label.tolist() == [0, 0, 0, 1, 0, 0, 0]
            continue
        assert float(label[row] + label[6 - row]) == pytest.approx(1) == float(label.sum())
        box = (found == other).flatten(0, -3).all(dim=0) & (found != own).flatten(0, -3).any(dim=0)
        box = box.any(dim=1)[:, None] & box.any(dim=0)
        kinds.append(torch.equal(found, torch.where(box, other, own)))
        if kinds[-1]:
            assert float(box.float().mean()) == pytest.approx(float(label[6 - row]), abs=1e-6)
        else:
            assert (found - torch.lerp(own, other, label[6 - row])).abs().max() <= tolerance
    assert set(kinds) == {True, False}


def test_many_classes_are_smoothed_as_timm_smooths_them(place):
    labels = torch.tensor([0, 2047, 2048, 4999])
    images = noise(4, 3, 2, 2).to(place["device"])
    mixed, soft = gpuaug.Mix(5000, smoothing=0.1)(images, labels, backend=place["backend"])
    _, right = timm_mixup(prob=0, num_classes=5000)(images.cpu().clone(), labels)
    assert torch.equal(mixed, images)
    torch.testing.assert_close(soft.cpu(), right)


def summary(images, soft, partners):
    """Of rows that were all of their own number: the label's share, and where any box lies."""
    rows = torch.arange(len(images))
    box = (images[:, 0] == partners[:, None, None]).float()
    cut = (box + (images[:, 0] == rows[:, None, None]) == 1).flatten(1).all(dim=1)
    box *= cut[:, None, None]
    down, across = box.amax(dim=2), box.amax(dim=1)
    columns = soft[rows, rows], cut, down.sum(1), across.sum(1), down.argmax(1), across.argmax(1)
    return torch.stack([column.double() for column in columns], dim=1).round(decimals=4)


def theirs(mix, partners, calls):
    torch.manual_seed(0)
    np.random.seed(0)
    rows = torch.arange(len(partners))
    images = rows.float().view(-1, 1, 1, 1).expand(-1, 3, *SIZE)
    return torch.stack([summary(*mix(images.clone(), rows), partners) for _ in range(calls)])


def ours(mix, partners, calls):
    settings = {"transform": gpuaug.Normalize([0], [1 / 255]), "steps_per_epoch": calls}
    data = load(flat(len(partners)), len(partners), mix=mix, threads=1, **settings)
    batches = ((batch.images.round(decimals=4), batch.labels) for batch in data)
    return torch.stack([summary(*batch, partners) for batch in batches])


def least_p(one, other):
    return stats().ks_2samp(one.flatten(0, -2), other.flatten(0, -2), method="asymp").pvalue.min()


@pytest.mark.parametrize(
    ("settings", "bias"),
    [
        ({"mixup_alpha": 0.8, "cutmix_alpha": 1.0}, {"switch_prob": 0.6}),
        ({"mixup_alpha": 0.5, "prob": 0.7}, {"mixup_alpha": 0.8}),
        ({"mixup_alpha": 0, "cutmix_alpha": 2, "correct_lam": False}, {"correct_lam": True}),
        ({"mixup_alpha": 0, "cutmix_minmax": (0.2, 0.8)}, {"cutmix_minmax": (0.2, 0.7)}),
    ],
)
def test_draws_match_timms_and_a_planted_bias_does_not(settings, bias):
    settings = settings | {"mode": "elem", "num_classes": 100}
    partners = torch.arange(100).flip(0)
    right = theirs(timm_mixup(**settings), partners, 40)
    assert least_p(ours(timm_mixup(**settings), partners, 40), right) > 1e-3
    assert least_p(ours(timm_mixup(**settings | bias), partners, 40), right) < 1e-3


def test_draws_and_partners_match_torchvisions_and_a_planted_bias_does_not():
    def choice(*chances):
        steps = [v2.MixUp(alpha=0.5, num_classes=3), v2.CutMix(alpha=1.0, num_classes=3)]
        return v2.RandomChoice(steps, chances)

    partners = torch.tensor([2, 0, 1])
    right = theirs(choice(1, 3), partners, 400)[:, 0]
    found = ours(choice(1, 3), partners, 400)
    assert (found[..., 0] == found[:, :1, 0]).all()
    assert least_p(found[:, 0], right) > 1e-3
    assert least_p(ours(choice(1, 1), partners, 400)[:, 0], right) < 1e-3


@pytest.mark.parametrize("alpha", [0.05, 1.0, 30.0])
def test_shares_follow_the_beta_distribution(alpha):
    rows = 3000
    labels = [0] * (rows // 2) + [1] * (rows // 2)
    images = torch.zeros(rows, 1, 1, 1)
    _, soft = gpuaug.Mix(2, mixup=alpha)(images, labels, seed=0, backend="cpu")
    edges = [0, *stats().beta(alpha, alpha).ppf([0.3, 0.4, 0.5, 0.6, 0.7]), 1]
    counts, _ = np.histogram(soft[torch.arange(rows), labels], edges)
    assert stats().chisquare(counts, rows * np.array([3, 1, 1, 1, 1, 3]) / 10).pvalue > 1e-3


@pytest.mark.parametrize(("mode", "different"), [("elem", 8), ("pair", 4), ("batch", 1)])
def test_the_mode_says_who_draws(mode, different):
    (batch,) = load(flat(8), 8, mix=gpuaug.Mix(8, mixup=1.0, mode=mode))
    assert len(batch.labels.diag().unique()) == different


@pytest.mark.parametrize("filler", ["ignore", "repeat"])
def test_fillers_and_substitutes_are_left_out_of_the_mix(tmp_path, place, filler):
    shard = photo_shard(tmp_path / "a.tar", range(11), bad=[7])
    settings = {"rank": 1, "world_size": 2, "on_error": "skip", "filler": filler, **place}
    (plain,) = load(shard, 6, **settings)
    (batch,) = load(shard, 6, mix=gpuaug.Mix(11, mixup=4.0, smoothing=0.11), **settings)
    assert batch.valid.tolist() == [True, False, True, True, True, False]
    for row, partner in (0, 4), (2, 3), (3, 2), (4, 0):
        classes = (batch.labels[row] > 0.0101).nonzero().flatten().tolist()
        assert classes == sorted([6 + row, 6 + partner])
    for row in 1, 5:
        assert torch.equal(batch.images[row], plain.images[row])
        right = torch.full((11,), 0.01)
        right[int(batch.sample_keys[row])] = 0.9
        torch.testing.assert_close(batch.labels[row].cpu(), right * (filler == "repeat"))


def test_views_share_their_draws(place):
    views = gpuaug.Views(gpuaug.Resize((16, 16)), gpuaug.Resize((32, 48)))
    (batch,) = load(flat(4), transform=views, mix=gpuaug.Mix(4, cutmix=4.0), **place)
    small, large = (view.cpu() for view in batch.images)
    assert (batch.labels.diag() < 1).all()
    torch.testing.assert_close(large[..., ::2, ::3], small)


def test_a_mixed_run_resumes_and_pickles(small):
    data = load(small, mix=DEIT, shuffle=True)
    whole = list(data)
    data.set_epoch(0)
    next(iter(data))
    copy = pickle.loads(pickle.dumps(load(small, mix=DEIT, shuffle=True)))
    copy.load_state_dict(data.state_dict())
    assert_same(list(copy), whole[1:])


def test_timms_switch_turns_mixing_off_in_mid_run():
    mixup = timm_mixup(mixup_alpha=4.0, label_smoothing=0, num_classes=4)
    data = load(flat(4), mix=mixup)
    assert next(iter(data)).labels.max() < 1
    mixup.mixup_enabled = False
    assert torch.equal(next(iter(data)).labels, torch.eye(4))


def test_stand_ins_give_soft_labels():
    data = gpuaug.SyntheticBatches(batch_size=4, transform=gpuaug.Resize(8), mix=DEIT, device="cpu")
    assert next(iter(data)).labels.shape == (4, 23)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: gpuaug.Mix(0), "num_classes must be"),
        (lambda: gpuaug.Mix(2, mixup=-1), "mixup must be 0, or an alpha"),
        (lambda: gpuaug.Mix(2, smoothing=2), "smoothing must be from 0 to 1"),
        (lambda: gpuaug.Mix(2, mode="half"), "mode must be one of"),
        (lambda: load(flat(4), mix=abs), "mix must be a gpuaug.Mix"),
        (lambda: load(flat(4), mix=v2.MixUp()), "with one num_classes"),
        (lambda: load(flat(4), mix=DEIT, label=None), "not image=False or label=None"),
        (lambda: list(load(flat(4), mix=gpuaug.Mix(3))), "'3' has the label 3, .* classes 0 to 2"),
        (lambda: list(load(gpuaug.InMemory([picture(0)]), mix=DEIT)), "Mix needs labels"),
        (lambda: DEIT(noise(2, 3, 4, 4), [0]), "labels must be 2 class numbers"),
        (lambda: DEIT(noise(2, 3, 4, 4), noise(2)), "labels must be 2 class numbers"),
        (lambda: DEIT(noise(3, 4, 4), [0] * 3), r"images must be a tensor .* \[3, 4, 4\]"),
    ],
)
def test_bad_input_is_named(call, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        call()


@pytest.mark.kernel
@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_deits_batches_never_wait_for_a_real_gpu(small):
    mix = gpuaug.Mix(23, mixup=0.8, cutmix=1.0)
    batches = iter(gpuaug.recipes.deit(small, 6, size=32, mix=mix, device="cuda"))
    next(batches)  # Compiles.
    torch.cuda.set_sync_debug_mode("error")
    try:
        _, soft = next(batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert soft.sum().item() == pytest.approx(6)
