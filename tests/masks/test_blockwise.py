"""DINOv2's masks on the host. The kernel equals the host: see kernels/."""

import math
import random

import numpy as np
import pytest
import torch
from scipy import stats

from gpuaug import BlockwiseMask


def sample(masks, rows=64, size=224, views=2, **where):
    return masks.sample(rows, size, views=views, device="cpu", **where)


@pytest.mark.parametrize("seed", range(60))
def test_any_settings_obey_the_laws(seed):
    rng = np.random.default_rng(seed)
    grid, views, batch_size = rng.integers(2, 20, 2), rng.integers(1, 4), rng.integers(1, 30)
    low, high = np.sort(rng.uniform(0.25, 1, 2))
    make = BlockwiseMask.published if seed % 2 else BlockwiseMask
    masks = make(4, ratio=(low, high), probability=rng.uniform(0.01, 1))
    rows, patches, bounds = views * batch_size, grid.prod(), set()
    for step in range(4):
        batch = sample(masks, batch_size, 4 * grid, views, seed=seed, step=step)
        masked, counts = batch.collated_masks, batch.collated_masks.sum(1)
        assert (masked.dtype, masked.shape) == (torch.bool, (rows, patches))
        row, patch = masked.nonzero().T
        expected = row * patches + patch, 1 / counts[row], counts.sum(0, keepdim=True)
        found = batch.mask_indices_list, batch.masks_weight, batch.n_masked_patches
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        assert type(batch.upperbound) is int and counts.sum() <= batch.upperbound
        assert counts.max() <= patches * high
        bounds.add(batch.upperbound)
        if masks.quirks:
            assert (counts > 0).sum() <= rows * masks.probability
        else:
            assert abs((counts > 0).sum() - rows * masks.probability) < 1
            assert (counts[counts > 0] >= int(patches * low)).all()
    assert len(bounds) == 1


def test_the_default_masks_either_view_of_each_sample_at_a_uniform_ratio():
    batch = sample(BlockwiseMask(ratio=(0.25, 0.5)), 2000, 128)
    first, second = batch.collated_masks.sum(1).chunk(2)
    assert ((first > 0) != (second > 0)).all()
    assert stats.binomtest(int((first > 0).sum()), 2000).pvalue > 1e-3
    # Neighbours have opposite ratios, so each half is a sample of its own.
    for counts in (first + second).view(-1, 2).T:
        assert stats.chisquare(np.bincount(counts - 16, minlength=16)).pvalue > 1e-3
    assert batch.upperbound < 1.03 * batch.n_masked_patches


def test_with_one_view_every_position_is_masked_under_some_seed():
    seeds = [sample(BlockwiseMask(), 4, views=1, seed=seed).collated_masks for seed in range(16)]
    masked = torch.stack(seeds).any(2)
    assert (masked.sum(1) == 2).all() and masked.any(0).all()


def test_published_takes_a_ratio_from_each_interval_and_shuffles_them():
    edges = [196 * edge for edge in torch.linspace(0.1, 0.5, 65)]
    batches = [sample(BlockwiseMask.published(), step=step) for step in range(50)]
    assert {batch.upperbound for batch in batches} == {sum(int(edge) for edge in edges[1:])}
    counts = torch.stack([batch.collated_masks.sum(1) for batch in batches])
    unmasked, masked = counts.sort().values.chunk(2, dim=1)
    assert not unmasked.any() and masked.all()
    assert (masked <= torch.stack(edges[1:])).all()
    assert (masked.float().mean(0) > torch.stack(edges[:-1]) - 1.5).all()
    both = (counts > 0).view(-1, 2, 64).all(1)
    assert both.float().mean() == pytest.approx(0.25, abs=0.02)


def reference(rng, rows, columns, goal):
    """BEiT's blockwise masking with DINOv2's limits, on sets and in floating point."""
    masked, misses = set(), 0
    while len(masked) < goal and misses < 10:
        limit = min(goal - len(masked), rows * columns // 2)
        area, aspect = rng.uniform(4, limit), 0.3 ** rng.uniform(-1, 1)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        misses += 1
        if height < rows and width < columns:
            top, left = rng.randint(0, rows - height), rng.randint(0, columns - width)
            block = {(top + y) * columns + left + x for y in range(height) for x in range(width)}
            if 0 < len(block - masked) <= limit:
                masked, misses = masked | block, 0
    return np.bincount(list(masked), minlength=rows * columns).astype(bool)


@pytest.mark.parametrize(("grid", "ratio"), [((14, 14), 0.25), ((6, 12), 0.75)])
def test_published_blocks_are_distributed_as_the_references(grid, ratio):
    def measures(masks):
        """Each patch, the size, and the lengths of the level and of the upright borders."""
        planes = masks.reshape(-1, *grid)
        sums = [x.sum((1, 2)) for x in (planes, np.diff(planes, axis=1), np.diff(planes, axis=2))]
        return np.column_stack([masks, *sums]).astype(float)

    rng, goal = random.Random(0), int(math.prod(grid) * ratio)
    right = measures(np.array([reference(rng, *grid, goal) for _ in range(3000)]))
    masks = BlockwiseMask.published(1, ratio=(ratio, ratio), probability=1)
    found = measures(sample(masks, 5000, grid).collated_masks.numpy())
    # Among 274 comparisons, chance exceeds 4.5 standard errors once in 500 runs.
    assert np.abs(stats.ttest_ind(found, right).statistic).max() < 4.5


def test_the_default_is_the_published_mask_completed():
    settings = {"ratio": (0.75, 0.75), "probability": 1}
    whole = sample(BlockwiseMask(**settings)).collated_masks
    short = sample(BlockwiseMask.published(**settings)).collated_masks
    assert (whole.sum(1) == 147).all() and (short.sum(1) < 147).any()
    assert (whole >= short).all()
    assert len(whole.unique(dim=0)) == 128
