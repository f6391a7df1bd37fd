"""MAE's masks on the host. The kernel equals the host: see kernels/."""

import pytest
import torch
from scipy import stats

from gpuaug import RandomPatchMask


@pytest.mark.parametrize(
    ("size", "ratio", "patches", "kept"),
    [(224, 0.75, 196, 49), (224, 0.9, 196, 19), ((48, 80), 0.01, 15, 14), ((16, 32), 0.5, 2, 1)],
)
def test_a_decoder_restores_the_kept_patches_to_their_places(size, ratio, patches, kept):
    batch = RandomPatchMask(ratio=ratio).sample(32, size, device="cpu")
    assert [field.dtype for field in batch.values()] == [torch.int64, torch.float32, torch.int64]
    assert batch.ids_keep.shape == (32, kept) and (batch.ids_keep.diff() > 0).all()
    assert torch.equal(batch.mask, torch.ones(32, patches).scatter(1, batch.ids_keep, 0))
    assert (batch.ids_restore.sort().values == torch.arange(patches)).all()

    tokens = torch.rand(32, patches, generator=torch.Generator().manual_seed(0)) + 1
    padded = torch.cat([tokens.gather(1, batch.ids_keep), torch.zeros(32, patches - kept)], 1)
    assert torch.equal(padded.gather(1, batch.ids_restore), tokens * (1 - batch.mask))


def test_every_subset_is_equally_likely():
    mask = RandomPatchMask(ratio=0.5).sample(14_000, (32, 64), device="cpu").mask
    _, counts = (mask @ 2.0 ** torch.arange(8)).unique(return_counts=True)
    assert len(counts) == 70  # 4 of 8
    assert stats.chisquare(counts.numpy()).pvalue > 1e-3
