"""Clips through a Dataset: crops, views, masks, order, stand-ins and the V-JEPA recipe."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gpuaug
from gpuaug import Clip, recipes
from gpuaug.cli import main
from tests.masks.test_tube import largest_z
from tests.support.shards import load, tar, write
from tests.support.videos import played, video, with_matrix

CLIP = Clip(4, 10)
STEPS = [gpuaug.RandomResizedCrop(16), gpuaug.RandomHorizontalFlip()]


def member(number):
    return ("webm", video("vp9", "webm")) if number % 2 else ("mp4", video())


def video_shard(path, bad=()):
    members = []
    for number in range(8):
        extension, data = member(number)
        members.append((f"{number}.{extension}", data[:2000] if number in bad else data))
        members.append((f"{number}.cls", b"%d" % number))
    return write(path, tar(members))


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    return video_shard(tmp_path_factory.mktemp("videos") / "videos.tar")


def expected(key, numbers, box, flipped, size, antialias=True):
    top, left, height, width = box.tolist()
    frames = torch.from_numpy(np.stack(played(member(int(key))[1]))[numbers]).movedim(-1, 0)
    crop = frames[..., top : top + height, left : left + width].double()
    resized = F.interpolate(crop, size, mode="bilinear", antialias=antialias)
    return resized.flip(-1) if flipped else resized


@pytest.mark.parametrize(
    ("memory_format", "slot_bytes"),
    [(torch.contiguous_format, None), (torch.channels_last, 50_000)],
)
def test_each_view_has_one_crop_and_flip_for_all_frames(shard, place, memory_format, slot_bytes):
    views = gpuaug.Views(STEPS, [gpuaug.RandomResizedCrop((8, 12))])
    options = {"memory_format": memory_format, "slot_bytes": slot_bytes, "threads": 2}
    batch = next(iter(load(shard, 5, clip=Clip(3, 10), transform=views, **options, **place)))
    assert batch.frame_indices.dtype == torch.int64 and batch.frame_indices.shape == (5, 3)
    assert batch.labels.tolist() == [*range(5)] and 0 < batch.flipped[0].sum() < 5
    layout = torch.channels_last_3d if slot_bytes else memory_format
    for view, size in enumerate([(16, 16), (8, 12)]):
        images = batch.images[view].cpu()
        assert images.shape == (5, 3, 3, *size) and images.is_contiguous(memory_format=layout)
        rows = batch.sample_keys, batch.frame_indices, batch.boxes[view], batch.flipped[view]
        wanted = torch.stack([expected(*row, size) for row in zip(*rows, strict=True)])
        assert (255 * images - wanted).abs().max() <= 1.01


def test_one_frame_keeps_its_axis_and_padding_is_black(place):
    source = gpuaug.InMemory([with_matrix(video(), 0, 1, -1, 0)])
    (batch,) = load(source, clip=Clip(1, 1), transform=gpuaug.CenterCrop(64), **place)
    frame = np.rot90(played(video())[batch.frame_indices.item()], -1)
    padded = torch.from_numpy(np.pad(frame, [(0, 0), (8, 8), (0, 0)])).movedim(-1, 0)
    assert torch.equal((255 * batch.images.cpu()).round(), padded[None, :, None].float())


def test_colour_steps_are_drawn_once_for_a_clip(shard, place):
    plain, changed = (
        next(iter(load(shard, 6, clip=Clip(2, 10), transform=STEPS + more, **place))).images
        for more in ([], [gpuaug.RandomSolarize(0)])
    )
    kept, inverted = ((changed - it).abs().flatten(1).amax(1) < 0.004 for it in (plain, 1 - plain))
    assert (kept ^ inverted).all() and kept.any() and inverted.any()


def test_a_clip_depends_on_seed_epoch_and_position_alone(shard):
    def make(batch_size=4, **options):
        output = "frame_indices", "images"
        return load(shard, batch_size, clip=CLIP, transform=STEPS, output=output, **options)

    def joined(batches):
        return torch.cat([torch.hstack([n, images.flatten(1)]) for n, images in batches])

    data = make(threads=1)
    first, second = joined(data), joined(data)
    assert not torch.equal(first[:, :4], second[:, :4])
    assert not torch.equal(first[:, :4], joined(make(seed=1))[:, :4])
    assert torch.equal(first, joined(pickle.loads(pickle.dumps(make(8, threads=3)))))
    ranks = zip(*(make(2, rank=rank, world_size=2) for rank in range(2)), strict=True)
    assert torch.equal(first, joined(batch for both in ranks for batch in both))

    data.set_epoch(1)
    next(iter(data))
    resumed = make()
    resumed.load_state_dict(data.state_dict())
    assert torch.equal(second[4:], joined(resumed))


def test_a_skipped_video_leaves_the_other_rows_alone(shard, tmp_path, place):
    (whole,) = load(shard, 8, clip=Clip(2, 10), **place)
    damaged = video_shard(tmp_path / "bad.tar", bad={2})
    (batch,) = load(damaged, 8, clip=Clip(2, 10), on_error="skip", **place)
    assert batch.valid.tolist() == [row != 2 for row in range(8)] and batch.sample_keys[2] == "3"
    assert torch.equal(batch.frame_indices, whole.frame_indices)
    assert torch.equal(batch.images[batch.valid], whole.images[batch.valid])
    filler = expected("3", batch.frame_indices[2], batch.boxes[2], False, (16, 16))
    assert (255 * batch.images[2].cpu() - filler).abs().max() <= 1.01


def test_the_video_is_found_beside_a_thumbnail_and_is_missed_by_name(tmp_path, small):
    path = write(tmp_path / "a.tar", tar([("a.jpg", b"not read"), ("a.MP4", video())]))
    assert next(iter(load(path, clip=CLIP))).images.shape == (1, 3, 4, 16, 16)
    with pytest.raises(gpuaug.DataError, match=r"has no video, only \.cls, \.jpg.* to MP4"):
        next(iter(load(small, clip=CLIP)))


def test_videos_without_a_clip_say_what_to_pass(shard):
    for data in load(shard), load(shard, 1, image="mp4"), load(gpuaug.InMemory([video()])):
        with pytest.raises(gpuaug.DataError, match=r"a video.*clip=gpuaug\.Clip\(frames=16"):
            next(iter(data))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: {"clip": Clip(0, 4)}, "frames must be a whole number"),
        (lambda: {"clip": Clip(4, 0)}, "fps must be a number above 0"),
        (lambda: {"clip": Clip(4, None)}, "fps must"),
        (lambda: {"clip": Clip(4, 4, start="end")}, "start must be one of"),
        (lambda: {"clip": Clip(4, 4, short="loop")}, "short must be one of"),
        (lambda: {"clip": 16}, "clip must be like"),
        (lambda: {"clip": CLIP, "decode": "scaled"}, "do not apply"),
        (lambda: {"clip": CLIP, "decoded_cache_size": "1 MB"}, "do not apply"),
        (lambda: {"clip": CLIP, "masks": gpuaug.MultiBlockMask(2)}, "Use TubeMask"),
        (lambda: {"clip": Clip(3, 4), "masks": gpuaug.TubeMask(2)}, "clips of 3 frames"),
        (lambda: {"output": "frame_indices"}, "A name in output"),
        (lambda: {"memory_format": torch.channels_last_3d}, "memory_format must be"),
    ],
)
def test_wrong_settings_fail_in_the_constructor(shard, make, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(shard, **make())


def test_pyav_is_imported_only_for_clips_and_missed_by_name():
    script = """
import sys, gpuaug, gpuaug.cli, gpuaug.recipes
assert "av" not in sys.modules
sys.modules["av"] = None
gpuaug.Dataset(gpuaug.InMemory([b""]), 1, clip=gpuaug.Clip(4, 4))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("Install it with: pip install av\n")


@pytest.mark.parametrize("stand_in", [gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches])
def test_stand_ins_have_the_shapes_of_clips(shard, stand_in):
    options = {"transform": STEPS, "masks": gpuaug.TubeMask(2), "device": "cpu"}
    options |= {"clip": Clip(4, 29.97, short="error"), "memory_format": torch.channels_last_3d}
    real, made = (next(iter(make(shard, 3, **options))) for make in (gpuaug.Dataset, stand_in))
    assert list(made) == list(real) and made.target_unions[0].shape == (3, 2 * 8 * 8)
    for name in "images", "frame_indices":
        assert (made[name].shape, made[name].stride()) == (real[name].shape, real[name].stride())


def test_inspect_describes_videos(tmp_path, capsys):
    assert main(["inspect", str(video_shard(tmp_path / "bad.tar", bad={2})), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["formats"] == {"vp9": 4, "h264": 3} and "truncated" in report["problems"][0]
    found = [report[name]["max"] for name in ("width", "height", "frames", "fps", "seconds")]
    assert found == [64, 48, 60, 30, 2] and report["masks"] is None


def test_vjepa_has_the_published_layout_and_settings(shard):
    data = recipes.vjepa(shard, 3, device="cpu")
    ((((clips,), labels, (numbers,)), contexts, targets),) = next(iter(data))
    assert len(data) == 2 and clips.shape == (3, 3, 16, 256, 256) and labels.shape == (3,)
    assert numbers.tolist() == [[min(int(7.5 * i), 59) for i in range(16)]] * 3
    assert [(mask.dtype, len(mask)) for mask in contexts + targets] == [(torch.int64, 3)] * 4

    batch = next(iter(recipes.vjepa(shard, 3, device="cpu", output=None)))
    rows = batch.sample_keys, numbers, batch.boxes, batch.flipped
    wanted = torch.stack([expected(*row, 256, False) for row in zip(*rows, strict=True)])
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1, 1)
    assert (255 * (clips * std + mean) - wanted).abs().max() <= 1.01


def test_vjepa_masks_match_the_measured_collator(real):
    path = Path(real) / "mask_statistics.json"
    if not path.exists():
        pytest.skip("no statistics beside the real photos")
    # The same 8 x 16 x 16 tokens as at full size, from fewer pixels.
    source = gpuaug.InMemory([video(count=1, height=16, width=16)] * 24)
    data = recipes.vjepa(source, 24, size=16, patch_size=1, steps_per_epoch=100, device="cpu")
    steps = [masks for ((_, *masks),) in data]
    for kind, blocks in enumerate((8, 2)):
        found = {}
        for place, part in enumerate(("context", "target")):
            indices = [masks[place][kind].numpy() for masks in steps]
            counts = [np.bincount(i.ravel(), minlength=2048) for i in indices]
            found[f"{part}_length"] = np.array([i.shape[1] for i in indices])
            found[f"{part}_frequency"] = np.array(counts) / 24
        assert largest_z(found, json.loads(path.read_text())[f"vjepa_{blocks}_blocks"]) < 5


def test_a_clip_shows_its_settings_and_explains_each():
    assert repr(gpuaug.Clip(16, 4)) == "Clip(frames=16, fps=4.0, start='random', short='repeat')"
    assert all(f"{name}: " in gpuaug.Clip.__doc__ for name in vars(gpuaug.Clip(16, 4)))
