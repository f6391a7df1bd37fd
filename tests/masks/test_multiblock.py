"""The masks' laws and statistics, on the host. The kernel equals the host: see kernels/."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import gpuaug
from gpuaug import MultiBlockMask
from tests.support.references import assert_same
from tests.support.shards import load


def sample(masks, rows=128, size=224, **where):
    return masks.sample(rows, size, device="cpu", **where)


def lit(indices, patches):
    return torch.zeros(len(indices), patches, dtype=torch.bool).scatter_(1, indices, True)


def check_laws(masks, size, batch):
    columns = size[1] // masks.patch_size
    patches = size[0] // masks.patch_size * columns
    assert len(batch.context_masks) == masks.num_contexts
    assert len(batch.target_masks) == masks.num_targets
    for indices in (*batch.context_masks, *batch.target_masks):
        assert indices.dtype == torch.int64
        assert indices.min() >= 0 and indices.max() < patches
    for target in batch.target_masks:
        assert (target.diff() > 0).all()
        y, x = target // columns, target % columns
        area = (y.amax(1) - y.amin(1) + 1) * (x.amax(1) - x.amin(1) + 1)
        assert (area == target.shape[1]).all(), "a target is a rectangle"
    union = torch.stack([lit(target, patches) for target in batch.target_masks]).any(0)
    assert torch.equal(batch.target_union, union)
    for i, context in enumerate(batch.context_masks):
        assert not union.gather(1, context).any()
        lengths = batch.context_lengths[i][:, None] if masks.keep == "all" else context.shape[1]
        real = torch.arange(1, context.shape[1]) < lengths
        assert torch.where(real, context.diff() > 0, context.diff() == 0).all()


@pytest.mark.parametrize("seed", range(150))
def test_any_settings_are_refused_or_obey_the_laws(seed):
    rng = np.random.default_rng(seed)
    size = (4 * rng.integers(2, 24, 2)).tolist()
    make = MultiBlockMask.published if seed % 4 == 0 else MultiBlockMask
    masks = make(
        4,
        num_contexts=rng.integers(1, 3),
        num_targets=rng.integers(1, 6),
        context_scale=np.sort(rng.uniform(0.01, 1, 2)),
        target_scale=np.sort(rng.uniform(0.01, 0.3, 2)),
        target_aspect=np.sort(rng.uniform(0.3, 3, 2)),
        keep=["min", "all", int(rng.integers(1, size[0] * size[1] // 24 + 1))][seed % 3],
    )
    try:
        batches = [sample(masks, 16, size, seed=seed, step=step) for step in range(8)]
    except gpuaug.SettingsError as error:
        assert "seldom or never leave" in str(error)
        assert masks.keep not in ("min", "all") or size[0] * size[1] < 16 * 40
        return
    for batch in batches:
        check_laws(masks, size, batch)
        assert masks.keep in ("min", "all") or batch.context_masks[0].shape[1] == masks.keep


def statistics(masks, steps, patches):
    batches = (sample(masks, step=step) for step in range(steps))
    return summarize(((batch.context_masks, batch.target_masks) for batch in batches), patches)


def summarize(steps, patches):
    """Per step: the context's and the targets' length, and how often each patch is in them."""
    rows = []
    for contexts, targets in steps:
        parts = contexts[0].numpy(), np.concatenate(targets)
        rows.append(
            [(p.shape[1], np.bincount(p.ravel(), minlength=patches) / len(p)) for p in parts]
        )
    return {
        f"{part}_{measure}": np.array([row[i][j] for row in rows])
        for i, part in enumerate(("context", "target"))
        for j, measure in enumerate(("length", "frequency"))
    }


def largest_z(found, published):
    """The largest difference of means, in standard errors. Steps are the independent samples."""
    spread = np.sqrt(1 / len(found["context_length"]) + 1 / published["batches"])
    scores = []
    for name, values in found.items():
        right = published[name]["mean"] if "length" in name else np.array(published[name])
        # The file rounds to 4 decimals.
        scores.append(np.max(np.abs(values.mean(0) - right) / (values.std(0) * spread + 5e-5)))
    return max(scores)


@pytest.mark.parametrize("patch_size", [16, 14])
def test_published_matches_the_measured_collator(real, patch_size):
    path = Path(real) / "mask_statistics.json"
    if not path.exists():
        pytest.skip("no statistics beside the real photos")
    published, patches = (
        json.loads(path.read_text())[f"ijepa_patch{patch_size}"],
        (224 // patch_size) ** 2,
    )
    found = statistics(MultiBlockMask.published(patch_size=patch_size), 1600, patches)
    print(
        largest_z(found, published), found["context_length"].mean(), found["target_length"].mean()
    )
    # Among 500 comparisons, chance exceeds 4.5 standard errors once in 300 runs.
    assert largest_z(found, published) < 4.5
    for name in "context_length", "target_length":
        assert found[name].std() == pytest.approx(published[name]["std"], rel=0.1)
    assert largest_z(statistics(MultiBlockMask(patch_size), 100, patches), published) > 10


def test_published_has_its_three_quirks():
    found = statistics(MultiBlockMask.published(), 400, 196)
    context, target = (
        found[f"{p}_frequency"].mean(0).reshape(14, 14) for p in ("context", "target")
    )
    assert not (context + target)[13].any() and not (context + target)[:, 13].any()
    assert context[0].sum() / context.sum() == pytest.approx(0.21, abs=0.01)
    assert context[12].sum() / context.sum() == pytest.approx(0.005, abs=0.002)
    # Large targets are always tall: 5x6, 6x6, 6x5 or 7x5, and never 5x7 or 6x7.
    assert set(found["target_length"]) <= {30, 35, 36, 40}


@pytest.mark.parametrize("keep", ["min", 64])
def test_the_default_reaches_every_patch_and_favours_no_side(keep):
    found = statistics(MultiBlockMask(keep=keep), 600, 196)
    for part in "context", "target":
        steps = found[f"{part}_frequency"].reshape(-1, 14, 14)
        assert steps.mean(0).min() > 0.01
        for difference in steps - steps[:, ::-1], steps - steps[:, :, ::-1]:
            z = difference.mean(0) / stats.sem(difference)
            print(part, np.abs(z).max(), np.abs(difference.mean(0)).max())
            assert np.abs(z).max() < 4.5


def test_min_keeps_a_uniform_subset_of_the_whole_context():
    cut, whole = sample(MultiBlockMask(), 2000), sample(MultiBlockMask(keep="all"), 2000)
    (context,), (padded,), (lengths,) = (
        cut.context_masks,
        whole.context_masks,
        whole.context_lengths,
    )
    assert (context.shape[1], padded.shape[1]) == (lengths.min(), lengths.max())
    assert not (lit(context, 196) & ~lit(padded, 196)).any()
    ranks = (torch.searchsorted(padded, context) + 0.5) / lengths[:, None]
    assert ranks.mean() == pytest.approx(0.5, abs=0.003)


def test_a_context_is_a_block_without_the_targets():
    batch = sample(MultiBlockMask(keep="all", context_scale=(0.86, 0.87)))  # 13x13
    seen = lit(batch.context_masks[0], 196).view(-1, 14, 14)
    free = ~batch.target_union.view(-1, 14, 14)
    blocks = torch.zeros(4, 14, 14, dtype=torch.bool)
    for block, (top, left) in zip(blocks, np.ndindex(2, 2), strict=True):
        block[top : top + 13, left : left + 13] = True
    assert (seen[:, None] == (free[:, None] & blocks)).flatten(2).all(2).any(1).all()


def test_a_short_context_is_completed_and_keeps_its_own_patches():
    settings = {"num_targets": 1, "target_size": 1, "context_scale": (0.25, 0.25)}  # 7x7
    batch = sample(MultiBlockMask(keep=60, **settings))
    known = (lit(batch.context_masks[0], 196) | batch.target_union).view(-1, 1, 14, 14)
    assert (torch.nn.functional.avg_pool2d(known.float(), 7, 1).amax((1, 2, 3)) == 1).all()


def test_fixed_lengths_never_change_shape():
    masks = MultiBlockMask(keep=80, target_size=(5, 7))
    for step in range(50):
        batch = sample(masks, step=step)
        check_laws(masks, (224, 224), batch)
        assert [m.shape[1] for m in (*batch.context_masks, *batch.target_masks)] == [80, *[35] * 4]


def test_sample_gives_a_datasets_masks(small):
    masks = MultiBlockMask(2, keep="all")
    for step, batch in enumerate(load(small, masks=masks, seed=3, drop_last=True)):
        alone = sample(masks, 4, 16, seed=3, step=step)
        assert_same(alone, {name: batch[name] for name in alone})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"keep": 197}, "Lower keep"),
        ({"keep": 150}, "Lower keep"),
        ({"target_scale": (1, 1)}, "seldom or never"),
        ({"num_targets": 200}, "seldom or never"),
        ({"min_context": 190}, "Lower min_context"),
        ({"target_size": (15, 2)}, "do not fit"),
        ({"patch_size": 15}, "does not divide"),
        ({"patch_size": 224}, "seldom or never"),
        ({"patch_size": 1}, "Raise patch_size"),
        ({"keep": "max"}, "keep"),
        ({"keep": 0}, "keep"),
        ({"context_scale": (0.9, 0.5)}, "context_scale"),
        ({"num_targets": 0}, "num_targets"),
    ],
)
def test_settings_that_cannot_be_met_fail_in_the_constructor(small, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Dataset(small, 4, masks=MultiBlockMask(**settings))
