"""Which frames a clip has, and their pixels, against playing each video from its start."""

import io

import av
import numpy as np
import pytest
import torch
from scipy import stats

import gpuaug
from gpuaug import Clip
from gpuaug.decode.video import video as decoder
from tests.support.shards import encode, load, picture
from tests.support.videos import number_in, played, remuxed, video, with_matrix


def clips(data, clip, count=1, **settings):
    """Whole frames as uint8 [count, T, H, W, 3], and their numbers."""
    (batch,) = load(gpuaug.InMemory([data] * count), count, clip=clip, transform=[], **settings)
    pixels = (255 * batch.images).round().to(torch.uint8).movedim(1, -1)
    return pixels.numpy(), batch.frame_indices.numpy()


def assert_as_played(data, clip, count=24):
    pixels, numbers = clips(data, clip, count)
    assert np.array_equal(pixels, np.stack(played(data))[numbers])
    return np.array([[number_in(frame) for frame in frames] for frames in pixels]), numbers


@pytest.fixture
def only_seeking(monkeypatch):
    monkeypatch.delattr(decoder.Video, "_play")


@pytest.mark.parametrize("fps", [30, 7.5, 1])
@pytest.mark.parametrize(
    ("codec", "format"),
    [
        ("h264", "mp4"),
        ("h264", "matroska"),
        ("h264-open-gop", "mov"),
        ("hevc", "mp4"),
        ("vp8", "webm"),
        ("vp9", "webm"),
    ],
)
def test_seeking_gives_the_frames_that_playing_does(only_seeking, codec, format, fps):
    frames = 2 if fps == 1 else 6
    shown, numbers = assert_as_played(video(codec, format), Clip(frames, fps))
    assert np.array_equal(shown, numbers) and (np.diff(numbers) == 30 / fps).all()
    assert len(set(numbers[:, 0])) > 8


def test_only_what_the_clip_depends_on_is_decoded(monkeypatch):
    decoded, decode = [], decoder.Video._decode

    def watched(self, *arguments):
        for frame in decode(self, *arguments):
            decoded.append(number_in(frame.to_ndarray(format="rgb24")))
            yield frame

    monkeypatch.setattr(decoder.Video, "_decode", watched)
    with decoder.open_video(video(), 10**6) as opened:
        assert list(opened.frames([19, 52])) == [19, 52]
    # Keyframes are 12 apart. In between, only the even frames and the last are references.
    assert decoded == [12, 14, 16, 18, 19, 20, 48, 52]


def test_keyframes_that_only_begin_a_refresh_give_whole_frames():
    shown, numbers = assert_as_played(video("h264-refresh"), Clip(3, 10))
    assert np.array_equal(shown, numbers)


def test_frames_that_are_timed_in_stored_order_come_in_shown_order():
    def in_stored_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number * packet.duration
        return packets

    shown, numbers = assert_as_played(remuxed(video(), edit=in_stored_order), Clip(4, 7.5))
    assert np.array_equal(shown, numbers)


@pytest.mark.parametrize(("codec", "format"), [("h264", "mp4"), ("vp9", "webm")])
def test_a_variable_rate_and_a_late_start_give_the_frames_on_screen(only_seeking, codec, format):
    times = 5000 + 10 * np.random.default_rng(0).choice([1, 3, 4, 30], 40).cumsum()
    data = video(codec, format, times=tuple(times.tolist()))
    shown, numbers = assert_as_played(data, Clip(6, 5))
    for row in shown:
        moments = times[row[0]] + 200 * np.arange(6)
        assert moments[-1] <= times[-1]
        assert row.tolist() == [(times <= moment).sum() - 1 for moment in moments]
    assert np.array_equal(shown, numbers)


def test_frames_before_an_edit_or_the_first_keyframe_do_not_count(only_seeking):
    def earlier(packets):
        for packet in packets:
            packet.pts -= 5 * packet.duration
            packet.dts -= 5 * packet.duration
        return packets

    edited = remuxed(video(), edit=earlier)
    cut = remuxed(video(), format="matroska", edit=lambda packets: packets[5:])
    for data, first in (edited, 5), (cut, 12):
        shown, numbers = assert_as_played(data, Clip(40, 30))
        assert np.array_equal(shown, numbers + first) and numbers.min() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"sound": True},
        {"movflags": "frag_keyframe+empty_moov"},
        {"format": "matroska", "live": "1"},
    ],
)
def test_sound_fragments_and_live_recordings_change_no_frame(only_seeking, options):
    shown, numbers = assert_as_played(remuxed(video(), **options), Clip(4, 10))
    assert np.array_equal(shown, numbers)


@pytest.mark.parametrize("format", ["mp4", "matroska"])
@pytest.mark.parametrize("title", [b"in UTF-8", b"\xff\xfe" * 4], ids=["utf-8", "other"])
def test_a_title_in_any_encoding_changes_no_frame(format, title):
    data = remuxed(video(), format=format, title="8 bytes.")
    assert b"8 bytes." in data
    pixels, numbers = clips(data.replace(b"8 bytes.", title), Clip(4, 10))
    assert np.array_equal(pixels, np.stack(played(video()))[numbers])


def test_a_vp8_reference_that_is_never_shown_is_no_frame(only_seeking):
    data = bytearray(video("vp8", "webm"))
    with av.open(io.BytesIO(data)) as container:
        data[data.index(bytes([*container.demux()][20]))] ^= 0x10
    shown, numbers = assert_as_played(bytes(data), Clip(2, 1))
    assert np.array_equal(shown, numbers + (numbers >= 20))


def test_starts_are_uniform_over_all_that_fit_or_centred():
    data = video(count=13)
    starts = clips(data, Clip(3, 10), 280)[1][:, 0]
    assert set(starts) == set(range(7)) and stats.chisquare(np.bincount(starts)).pvalue > 1e-3
    assert clips(data, Clip(3, 10, start="center"), 3)[1].tolist() == [[3, 6, 9]] * 3


def test_a_short_or_slow_video_repeats_frames():
    assert assert_as_played(video(count=13), Clip(5, 6), 2)[0].tolist() == [[0, 5, 10, 12, 12]] * 2
    assert assert_as_played(video(count=1), Clip(3, 6), 1)[0].tolist() == [[0, 0, 0]]
    assert np.diff(assert_as_played(video(), Clip(4, 60), 1)[0]).tolist() == [[0, 1, 0]]
    assert clips(video(count=13), Clip(5, 10, short="error"))[1].tolist() == [[0, 3, 6, 9, 12]]
    with pytest.raises(gpuaug.DataError, match=r"spans 0\.400 s, and 5 frames at 6 fps span 0\.6"):
        clips(video(count=13), Clip(5, 6, short="error"))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_video_is_turned_as_its_matrix_says(quarters, mirrored):
    # ISO 14496-12 shows the pixel (x, y) at (a x + c y, b x + d y).
    matrix = np.linalg.matrix_power([[0, 1], [-1, 0]], quarters) * [-1 if mirrored else 1, 1]
    data = with_matrix(video(count=13), *matrix.ravel())
    pixels, numbers = clips(data, Clip(2, 10))
    stored = np.stack(played(video(count=13)))[numbers]
    y, x = np.indices(stored.shape[2:4])
    across, down = np.moveaxis(np.dstack([x, y]) @ matrix, -1, 0)
    assert np.array_equal(pixels[:, :, down - down.min(), across - across.min()], stored)
    assert pixels.size == stored.size
    assert np.array_equal(clips(data, Clip(2, 10), exif=False)[0], stored)


@pytest.mark.parametrize(
    "settings",
    [
        {"colorspace": 1},  # BT.709
        {"color_range": 2},  # Full
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv444p", "height": 47, "width": 65},
    ],
)
def test_colours_are_converted_as_pyav_does(settings):
    assert_as_played(video(count=5, **settings), Clip(2, 30), 1)


def test_a_clip_has_the_size_of_its_first_frame(only_seeking):
    data = remuxed(video("vp9", count=6), video("vp9", count=6, first=6, height=96, width=128))
    assert {frame.shape for frame in played(data)} == {(48, 64, 3), (96, 128, 3)}
    (pixels,), (numbers,) = clips(data, Clip(12, 30))
    assert pixels.shape == (12, 48, 64, 3)
    assert [number_in(frame) for frame in pixels] == numbers.tolist() == [*range(12)]
    with pytest.raises(gpuaug.DataError, match="128x96 pixels, over the limit"):
        clips(data, Clip(12, 30), max_pixels=48 * 64)


def zeroed(data, start, end):
    return data[:start] + bytes(end - start) + data[end:]


def with_a_damaged_reference():
    with av.open(io.BytesIO(video())) as container:
        packet = [*container.demux()][12]
    return zeroed(video(), packet.pos + packet.size // 2, packet.pos + packet.size)


def fragments():
    return remuxed(video(), movflags="frag_keyframe+empty_moov")


def with_a_broken_block():
    with av.open(io.BytesIO(video("vp9", "webm"))) as container:
        packet = [*container.demux()][20]
    return zeroed(video("vp9", "webm"), packet.pos - 8, packet.pos)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: video()[:3000], "truncated or damaged MP4"),
        (lambda: video()[:-100], "truncated or damaged MP4"),
        (lambda: fragments()[:-2000], "truncated or damaged MP4"),
        (lambda: fragments()[: fragments().rindex(b"mdat") - 4], "lists frames that it lacks"),
        (lambda: video()[: video().rindex(b"moov") - 4], "cannot be decoded"),
        (lambda: video("vp9", "webm")[:-1000], "truncated or damaged WebM"),
        (lambda: remuxed(video(), format="matroska", live="1")[:-9], "truncated or damaged WebM"),
        (with_a_broken_block, "truncated or damaged WebM"),
        (with_a_damaged_reference, "damaged at frame"),
        (lambda: remuxed(sound=True), "no video track, only audio"),
        (lambda: video().replace(b"avc1", b"what"), "codec that PyAV cannot decode"),
        (lambda: with_matrix(video(), 0.7, 0.7, -0.7, 0.7), "no multiple of 90 degrees"),
        (lambda: video(height=64), "64x64 pixels, over the limit of 3,072"),
        (lambda: b"", "not an MP4, WebM or AVI video: it is empty"),
        (lambda: encode(picture(0)), "not an MP4, WebM or AVI video"),
        (lambda: np.zeros((8, 8, 3), np.uint8), "is an image, and clip= needs a video"),
    ],
)
def test_a_bad_video_is_named_with_its_fault(make, complaint):
    with pytest.raises(gpuaug.DataError, match=f"sample '0' .*{complaint}"):
        clips(make(), Clip(8, 4), max_pixels=48 * 64)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(video())
    playlist = b"ffconcat version 1.0\nfile other.mp4\n"
    assert len(played(playlist)) == 60  # PyAV, left to itself, opens the other file.
    with pytest.raises(gpuaug.DataError, match="not an MP4, WebM or AVI video"):
        clips(playlist, Clip(2, 4))


def test_random_damage_gives_a_clip_or_a_data_error():
    rng, refused = np.random.default_rng(0), 0
    for data in [video(count=13), video("vp9", "webm", 13)] * 60:
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data), size=4)] = rng.integers(256, size=4)
        try:
            assert clips(damaged.tobytes(), Clip(3, 10), max_pixels=10**5)[0].shape[:2] == (1, 3)
        except gpuaug.DataError:
            refused += 1
    assert 10 < refused < 110
