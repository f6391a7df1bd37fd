"""AVI files, whose packets have no times of display, against playing them from their start."""

import io

import av
import numpy as np
import pytest

import gpuaug
from gpuaug import Clip
from tests.decode.test_video import assert_as_played, clips
from tests.support.shards import load, tar, write
from tests.support.videos import number_in, video

PLAIN = "mpeg4", "avi", 30


def packets(data):
    with av.open(io.BytesIO(data)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("codec", ["mpeg4", "mpeg4-b-frames", "h264"])
def test_a_clip_has_the_frames_that_playing_gives(codec):
    data = video(codec, "avi", 30)
    for clip, count in (Clip(4, 10), 6), (Clip(30, 30), 1):
        shown, numbers = assert_as_played(data, clip, count)
        assert np.array_equal(shown, numbers) and (np.diff(numbers) == 30 / clip.fps).all()


def test_a_frame_that_is_not_coded_repeats_the_one_before():
    data = bytearray(video(*PLAIN))
    start, size = packets(data)[11]  # The last before a keyframe.
    at = data.index(b"\0\0\1\xb6", start, start + size) + 4
    # A P-frame's header: 2 bits of type, 1 of seconds, a marker, 5 of time, a marker, and "coded".
    data[at + 1] &= ~0x20
    pixels, _ = clips(bytes(data), Clip(14, 30, start="center"))
    assert list(map(number_in, pixels[0])) == [8, 9, 10, 10, *range(12, 22)]


def test_a_member_named_avi_is_the_video_and_bytes_may_follow_it(tmp_path):
    path = write(tmp_path / "a.tar", tar([("a.avi", video(*PLAIN) + b"tag"), ("a.cls", b"7")]))
    (batch,) = load(path, 1, clip=Clip(2, 10))
    assert batch.images.shape == (1, 3, 2, 16, 16) and batch.labels.tolist() == [7]


def test_a_cut_avi_is_found_wherever_the_clip_is():
    data = video(*PLAIN)
    start, size = packets(data)[-2]
    between = start + size + size % 2
    zeroed = data[:between].ljust(len(data), b"\0")
    for cut in data[:-1], data[:between], data[: start + 5], data[:100], zeroed:
        with pytest.raises(gpuaug.DataError, match="truncated or damaged AVI"):
            clips(cut, Clip(1, 30, start="center"))
