"""An ImageFolder of videos."""

import pytest
import torch
from torch.utils.data import Subset

import gpuaug
from tests.support.shards import load, samples
from tests.support.trees import tree
from tests.support.videos import video

CLIP = gpuaug.Clip(2, 30, start="center")
VIDEOS = [("juggling/a.MP4", 0), ("juggling/more/b.mkv", 0), ("rowing/a.mp4", 1)]


@pytest.fixture
def root(tmp_path):
    for n, (name, _) in enumerate(VIDEOS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        format = "matroska" if name.endswith("mkv") else "mp4"
        (tmp_path / name).write_bytes(video(format=format, count=4, first=10 * n))
    return tmp_path


def test_its_clips_are_those_of_the_files(root, caplog):
    folder = gpuaug.ImageFolder(root)
    assert len(folder) == 3
    assert samples(folder, clip=CLIP) == VIDEOS
    assert samples(Subset(folder, [2]), clip=CLIP) == VIDEOS[2:]
    (batch,) = load(folder, clip=CLIP)
    (held,) = load(gpuaug.InMemory([(root / name).read_bytes() for name, _ in VIDEOS]), clip=CLIP)
    assert torch.equal(batch.images, held.images)
    assert not caplog.messages


def test_without_a_clip_it_asks_for_one(root):
    with pytest.raises(gpuaug.DataError, match=r"but a video .* clip=.* does\.$"):
        samples(gpuaug.ImageFolder(root))


def test_with_thumbnails_the_clip_decides(root):
    folder = gpuaug.ImageFolder(tree(root, ["juggling/a.jpg", "rowing/a.jpg"]))
    for _ in range(2):
        assert samples(folder, clip=CLIP) == VIDEOS
        assert samples(folder) == [("juggling/a.jpg", 0), ("rowing/a.jpg", 1)]


def test_a_clip_of_images_is_refused(tmp_path):
    with pytest.raises(gpuaug.DataError, match=r"has no video.*leave out clip=.*none\)\.$"):
        samples(gpuaug.ImageFolder(tree(tmp_path, ["a/a.jpg"])), clip=CLIP)
