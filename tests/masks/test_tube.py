"""V-JEPA's masks on the host. The kernel equals the host: see kernels/."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import TubeMask

CLIP = 16, 256, 256


def sample(masks, rows=24, shape=CLIP, **where):
    return masks.sample(rows, shape, device="cpu", **where)


@pytest.mark.parametrize("seed", range(40))
def test_any_settings_obey_the_laws(seed):
    rng = np.random.default_rng(seed)
    depth, tubelet, rows, columns = map(int, [*rng.integers(1, 4, 2), *rng.integers(4, 20, 2)])
    blocks = [(rng.integers(1, 6), rng.uniform(0.01, 0.4)) for _ in range(rng.integers(1, 4))]
    make = TubeMask.published if seed % 2 else TubeMask
    masks = make(4, tubelet_size=tubelet, blocks=blocks, aspect=np.sort(rng.uniform(0.3, 3, 2)))
    batch = sample(masks, 8, (depth * tubelet, 4 * rows, 4 * columns), seed=seed)
    assert len(batch.context_masks) == len(blocks)
    for context, target, union in zip(*batch.values(), strict=True):
        frames = union.view(8, depth, rows * columns)
        assert (frames == frames[:, :1]).all()
        for indices, whole in (context, ~union), (target, union):
            assert indices.dtype == torch.int64 and (indices.diff() > 0).all()
            assert indices.shape[1] == whole.sum(1).min() > 0
            assert whole.gather(1, indices).all()
            if masks.quirks:
                first = [row.nonzero()[: indices.shape[1], 0] for row in whole]
                assert torch.equal(indices, torch.stack(first))
            else:
                tubes = indices.view(8, depth, -1) - rows * columns * torch.arange(depth)[:, None]
                assert (tubes == tubes[:, :1]).all()


def test_a_block_has_its_size_and_falls_anywhere():
    stats = pytest.importorskip("scipy.stats")
    masks = TubeMask(blocks=[(1, 0.25)], aspect=(3, 3))
    union = sample(masks, 2000, (2, 128, 96)).target_unions[0].view(-1, 8, 6)
    assert (union.any(2).sum(1) == 6).all() and (union.any(1).sum(1) == 2).all()
    assert (union.sum((1, 2)) == 12).all()
    _, counts = union.flatten(1).byte().argmax(1).unique(return_counts=True)
    assert len(counts) == 3 * 5 and stats.chisquare(counts.numpy()).pvalue > 1e-3


def test_the_default_cut_keeps_a_uniform_subset():
    batch = sample(TubeMask(blocks=[(8, 0.15)]), 2000, (2, 256, 256))
    (context,), (target,), (union,) = batch.values()
    for indices, whole in (context, ~union), (target, union):
        ranks = (whole.cumsum(1).gather(1, indices) - 0.5) / whole.sum(1, keepdim=True)
        assert ranks.mean() == pytest.approx(0.5, abs=0.004)


@pytest.mark.parametrize("make", [TubeMask, TubeMask.published])
def test_only_published_kinds_share_their_aspect(make):
    masks = make(blocks=[(1, 0.3)] * 2)
    unions = [sample(masks, 4, step=step).target_unions for step in range(20)]
    assert all(torch.equal(a.sum(1), b.sum(1)) for a, b in unions) == masks.quirks
    assert not any(torch.equal(a, b) for a, b in unions)


def test_blocks_that_cover_everything_are_drawn_again():
    # Three blocks of 1x1 cover 1x2 patches three times in four.
    batch = sample(TubeMask(blocks=[(3, 0.5)]), 200, (2, 16, 32))
    assert torch.equal(batch.context_masks[0], 1 - batch.target_masks[0])


def statistics(masks, steps):
    """For each kind, and per step: the lengths, and how often each patch is in the mask."""
    batches = [sample(masks, step=step) for step in range(steps)]
    kinds = [{}, {}]
    for kind, found in enumerate(kinds):
        for part in "context", "target":
            indices = [batch[f"{part}_masks"][kind].numpy() for batch in batches]
            found[f"{part}_length"] = np.array([i.shape[1] for i in indices])
            counts = [np.bincount(i.ravel(), minlength=2048) for i in indices]
            found[f"{part}_frequency"] = np.array(counts) / 24
    return kinds


def largest_z(found, published):
    """The largest difference of means, in standard errors. Steps are the independent samples."""
    spread = np.sqrt(1 / len(found["context_length"]) + 1 / published["batches"])
    scores = []
    for name, values in found.items():
        right = published[name]["mean"] if "length" in name else np.array(published[name])
        # A patch that is nearly never or always in a mask may show no spread, so allow it that of
        # 24 independent clips. The file rounds to 4 decimals.
        least = 0 if "length" in name else np.sqrt(right * (1 - right) / 24)
        error = np.maximum(values.std(0), least) * spread + 5e-5
        scores.append(np.max(np.abs(values.mean(0) - right) / error))
    return max(scores)


def test_published_matches_the_measured_collator(real):
    path = Path(real) / "mask_statistics.json"
    if not path.exists():
        pytest.skip("no statistics beside the real photos")
    measured = [json.loads(path.read_text())[f"vjepa_{count}_blocks"] for count in (8, 2)]
    kinds = statistics(TubeMask.published(), 600), statistics(TubeMask(), 60)
    for published, found, default in zip(measured, *kinds, strict=True):
        # Among 8,192 comparisons, chance exceeds 5 standard errors at most once in 200 runs.
        assert largest_z(found, published) < 5
        for name in "context_length", "target_length":
            assert found[name].std() == pytest.approx(published[name]["std"], rel=0.15)
        assert largest_z(default, published) > 10


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tubelet_size": 3}, "does not divide clips of 16 frames"),
        ({"patch_size": 14}, "does not divide images"),
        ({"patch_size": 256}, "seldom or never"),
        ({"blocks": [(8, 0.15), (200, 0.7)]}, "200 blocks .* seldom or never"),
        # Only aspects near 1, in the middle of the range, give 16x16.
        ({"blocks": [(1, 0.97)]}, "16x16 seldom or never"),
    ],
)
def test_settings_that_do_not_fit_the_clips_are_refused(settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        TubeMask(**settings).sampler(CLIP)
