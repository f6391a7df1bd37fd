"""Builds videos whose frames show their own number, and plays them without gpuaug."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np

from tests.support.shards import picture

HEIGHT, WIDTH = 48, 64
_BITS = 8

_X264 = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
CODECS = {
    "h264": ("libx264", {"x264-params": _X264}),
    "h264-open-gop": ("libx264", {"x264-params": f"{_X264}:open-gop=1"}),
    "h264-refresh": ("libx264", {"x264-params": "keyint=12:bframes=0:intra-refresh=1:scenecut=0"}),
    "hevc": ("libx265", {"x265-params": "keyint=12:b-adapt=0:log-level=none:pools=none"}),
    "mpeg4": ("mpeg4", {"g": "12", "b": "2M"}),
    "mpeg4-b-frames": ("mpeg4", {"g": "12", "bf": "2", "b": "2M"}),
    "vp8": ("libvpx", {"g": "12"}),
    "vp9": ("libvpx-vp9", {"g": "12", "cpu-used": "8"}),
}


def drawn(number, height=HEIGHT, width=WIDTH):
    """A picture that drifts, under a row of black and white squares for the number's bits."""
    pixels = np.roll(np.asarray(picture(0, height, width)), number, axis=1)
    bits = number >> np.arange(width) * _BITS // width & 1
    pixels[: height // 6] = 255 * bits[:, None]
    return pixels


def number_in(pixels):
    height, width, _ = pixels.shape
    levels = pixels[height // 12, width // (2 * _BITS) :: width // _BITS].mean(-1)
    return int((levels > 127) @ (1 << np.arange(_BITS)))


@cache
def video(codec="h264", format="mp4", count=60, *, times=None, first=0, **settings):
    """30 fps, unless `times` has each frame's milliseconds. `settings` are the stream's."""
    file, (name, options) = io.BytesIO(), CODECS[codec]
    base = Fraction(1, 1000 if times else 30)
    settings = {"height": HEIGHT, "width": WIDTH, "time_base": base, "thread_count": 1} | settings
    with av.open(file, "w", format) as container:
        stream = container.add_stream(name, 30, dict(options))
        for setting, value in settings.items():
            setattr(stream.codec_context, setting, value)
        for number, pts in enumerate(times or range(count), first):
            frame = av.VideoFrame.from_ndarray(drawn(number, settings["height"], settings["width"]))
            frame.pts, frame.time_base = pts, base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def with_matrix(data, a, b, c, d):
    """An MP4 whose track header has this display matrix."""
    at = data.rindex(b"tkhd") + 44
    matrix = np.array([a, b, 0, c, d, 0, 0, 0, 2**14]) * 2**16
    return data[:at] + matrix.astype(">i4").tobytes() + data[at + 36 :]


def remuxed(*videos, format="mp4", edit=lambda packets: packets, sound=False, title="", **options):
    """The packets of these videos, end to end, as `edit` leaves them. Nothing is encoded again."""
    file, packets, shift = io.BytesIO(), [], 0
    sources = [av.open(io.BytesIO(data)) for data in videos]
    with av.open(file, "w", format, options) as container:
        audio = container.add_stream("aac", 8000) if sound else None
        for source in sources:
            own = [packet for packet in source.demux(video=0) if packet.size]
            for packet in own:
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            packets, shift = packets + own, max(packet.pts + packet.duration for packet in own)
        stream = sources and container.add_stream_from_template(sources[0].streams.video[0])
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        for packet in edit(packets):
            packet.stream = stream
            container.mux(packet)
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return file.getvalue()


@cache
def played(data):
    """Every frame, decoded one after the other."""
    with av.open(io.BytesIO(data)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)]
