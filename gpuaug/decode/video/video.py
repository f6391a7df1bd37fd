"""Decodes chosen frames of one video through PyAV, and as few others as the codec allows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.stream import Discard, Disposition
from av.video.frame import PictureType

from gpuaug.core.errors import Fault
from gpuaug.decode import orientation
from gpuaug.decode.base import check_size
from gpuaug.decode.video import containers

# The demuxer may open no file or URL that a video names. It gets no decoder either: it would try
# out the first frames, for a tenth of a clip's time, to learn what the real decode learns anyway.
_CONFINED = {"protocol_whitelist": "none", "codec_whitelist": "none"}
# A title need not be UTF-8. PyAV 19 takes any, and refuses the keyword that earlier ones need.
_PYAV_MAJOR = int(av.__version__.partition(".")[0])
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _PYAV_MAJOR < 19 else {}
_MAX_REORDER = 16  # H.264's limit, in frames.
_VP8_SHOWN = 0x10
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}

# EXIF's value for the signs of the display matrix's upper left 2x2.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


@contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise Fault(f"is a video that cannot be decoded ({error.strerror})") from error


@contextmanager
def open_video(data: bytes, max_pixels: int) -> Iterator["Video"]:
    demuxer = containers.demuxer(data)
    if demuxer is None:
        begins = f"begins with {data[:24]!r}" if data else "is empty"
        raise Fault(f"is not an MP4, WebM or AVI video: it {begins}", "Convert it")
    containers.check_whole(data)
    file = io.BytesIO(data)
    options = dict(_CONFINED)
    with faults(), av.open(file, "r", demuxer, container_options=options, **_ANY_TAGS) as opened:
        yield Video(opened, max_pixels)


class Video:
    """Frames are numbered as they are shown, and packets as they are stored.

    Listing all packets takes a hundredth of the time of decoding them. It gives each frame's exact
    number, time and keyframe, which a container's own seeking does not.
    """

    def __init__(self, container: Any, max_pixels: int) -> None:
        stream = _only_video(container)
        self._decoder = _decoder_of(stream)
        self._max_pixels = max_pixels
        self.codec: str = stream.codec_context.codec.canonical_name
        check_size(stream.codec_context.height, stream.codec_context.width, max_pixels)
        self._decoder.thread_count = 1
        # For a header that understates the size. FFmpeg counts its padding too, hence the room.
        self._decoder.options = {"max_pixels": str(min(2 * max_pixels + 2**16, 2**31 - 1))}

        packets = [packet for packet in container.demux(stream) if packet.size]
        if container.format.name == containers.MP4 and len(packets) < len(stream.index_entries):
            raise Fault("is a truncated MP4: it lists frames that it lacks", "Fetch it again")
        # An AVI has a slot of time for each packet, and does not say which frame is shown in it.
        self._slotted = container.format.name == containers.AVI
        if self._slotted:
            for packet in packets:
                packet.pts = packet.dts
        if any(packet.pts is None for packet in packets):
            raise Fault("is a video with frames that have no time", "Encode it anew")
        # A video that was cut without encoding may begin with frames that lack their references.
        keys = [i for i, packet in enumerate(packets) if packet.is_keyframe]
        self._packets = packets = packets[keys[0] :] if keys else []
        self._ticks = ticks = np.array([packet.pts for packet in packets], np.int64)
        visible = np.array([self._shown(packet) for packet in packets], np.bool_)
        shown = np.flatnonzero(visible & (ticks >= ticks[:1]))
        if not len(shown):
            raise Fault("is a video without a frame that can be shown")
        self._keys = np.array(keys) - keys[0]
        self._places = shown[np.argsort(ticks[shown], kind="stable")]  # Each frame's packet.
        self.times = (ticks[self._places] - ticks[0]) * float(stream.time_base)

        # A frame comes out of the decoder with its packet's pts, which from here on is its number.
        numbers = np.full(len(packets), -1)
        numbers[self._places] = np.arange(len(shown))
        for packet, number in zip(packets, numbers.tolist(), strict=True):
            packet.pts = number
            packet.dts = None
        # By how many frames a packet may be stored after its turn to be shown.
        depth = int((np.arange(len(shown)) - numbers[shown]).max())
        self._reorder(depth)
        # Frames that nothing refers to can be skipped, but only H.264 marks them reliably: HEVC's
        # mark also covers frames that a higher layer still refers to.
        # Times that show no reordering may be wrong, which only the B-frames would reveal.
        self._skips = self.codec == "h264" and depth > 0

    def frames(self, numbers: list[int]) -> dict[int, av.VideoFrame]:
        """The frames with these ascending numbers."""
        if self._slotted:
            found = _play_avi(self._decoder, self._packets, set(numbers))
        else:
            found = self._seek_or_play(numbers)
        for frame in found.values():
            check_size(frame.height, frame.width, self._max_pixels)
        return found

    def _seek_or_play(self, numbers: list[int]) -> dict[int, av.VideoFrame]:
        try:
            found = self._seek(numbers)
        except av.FFmpegError:
            found = None
        return found or self._play(set(numbers))

    def _shown(self, packet: Any) -> bool:
        """Whether a packet is shown. Edit lists discard some, and VP8 has hidden ones."""
        hidden = self.codec == "vp8" and not memoryview(packet)[0] & _VP8_SHOWN
        return not (packet.is_discard or hidden)

    def _reorder(self, depth: int) -> None:
        """Tell the decoder how far frames are out of order. H.264 need not, and loses some."""
        if self.codec == "h264":
            self._decoder.reorder_depth = min(max(depth, self._decoder.reorder_depth), _MAX_REORDER)

    def _seek(self, numbers: list[int]) -> dict[int, av.VideoFrame] | None:
        """Decode from the nearest keyframes. None if the frames are not as the packets promise."""
        wanted = set(numbers)
        found = {}
        latest = -1
        for run in self._runs(numbers):
            # A keyframe may be no more than the start of a gradual refresh.
            key = self._packets[run.start].pts
            entered = run.start == 0
            for frame in self._decode(run, wanted if self._skips else None):
                if frame.pts is None or frame.is_corrupt or 0 <= frame.pts <= latest:
                    return None
                latest = max(latest, frame.pts)
                entered = entered or (frame.pts == key and frame.pict_type == PictureType.I)
                if frame.pts in wanted:
                    found[frame.pts] = frame
            if not entered:
                return None
        return found if len(found) == len(wanted) else None

    def _runs(self, numbers: list[int]) -> list[slice]:
        """The packets that these frames depend on, in runs that each begin at a keyframe."""
        runs: list[slice] = []
        for place in np.unique(self._places[numbers]).tolist():
            # In an open GOP, a frame that is shown before its keyframe needs the GOP before too.
            usable = (self._keys <= place) & (self._ticks[self._keys] <= self._ticks[place])
            key = int(self._keys[usable][-1])
            while runs and key <= runs[-1].stop:
                key = min(key, runs.pop().start)
            runs.append(slice(key, place + 1))
        return runs

    def _play(self, wanted: set[int]) -> dict[int, av.VideoFrame]:
        """Count through the whole video, for one whose keyframes or times cannot be trusted."""
        self._reorder(_MAX_REORDER)
        found = {}
        count = 0
        for frame in self._decode(slice(None), None):
            if frame.pts == -1:
                continue
            if frame.is_corrupt:
                raise Fault(f"is a video that is damaged at frame {count:,}")
            if count in wanted:
                found[count] = frame
            count += 1
        if count != len(self.times):
            raise Fault(f"is a damaged video: its {len(self.times):,} frames decode to {count:,}")
        return found

    def _decode(self, run: slice, wanted: set[int] | None) -> Iterator[av.VideoFrame]:
        """Decode a run of packets. With `wanted`, skip other frames if nothing refers to them."""
        decoder = self._decoder
        decoder.flush_buffers()
        for packet in self._packets[run]:
            decoder.skip_frame = "NONREF" if wanted and packet.pts not in wanted else "DEFAULT"
            yield from decoder.decode(packet)
        yield from decoder.decode(None)


def _only_video(container: Any) -> Any:
    """The first video track that is no cover picture. The demuxer passes over all others."""
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        kinds = ", ".join(sorted({stream.type for stream in container.streams} - {"video"}))
        raise Fault("has no video track" + (f", only {kinds}" if kinds else ""))
    if videos[0].codec_context is None:
        problem = "is a video in a codec that PyAV cannot decode"
        raise Fault(problem, "Encode it as H.264", skippable=False)
    for stream in container.streams:
        if stream is not videos[0]:
            stream.discard = Discard.all
    return videos[0]


def _decoder_of(stream: Any) -> Any:
    """The stream's decoder, or libvpx for a WebM with alpha, which FFmpeg's own would drop."""
    tags = {tag.lower(): value for tag, value in stream.metadata.items()}
    name = _ALPHA_DECODERS.get(stream.codec_context.codec.canonical_name)
    if not name or tags.get("alpha_mode") != "1":
        return stream.codec_context
    if name not in av.codecs_available:
        raise Fault("is a WebM with alpha, which needs libvpx", "Install PyAV's own wheel")
    return av.CodecContext.create(name, "r")


def turn(frame: av.VideoFrame) -> int:
    """How a player would turn or mirror the frame, as an EXIF orientation."""
    # frame.side_data would tie the frame into a reference cycle.
    found = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if found is None:
        return orientation.UNKNOWN
    matrix = np.frombuffer(found, np.int32)[[0, 1, 3, 4]].astype(np.int64)
    a, b, c, d = (np.sign(matrix) * (100 * abs(matrix) > abs(matrix).max())).tolist()
    if (a, b, c, d) not in _ORIENTATIONS:
        raise Fault("is a video that is turned by no multiple of 90 degrees", "Use exif=False")
    return _ORIENTATIONS[a, b, c, d]


def _play_avi(decoder: Any, packets: list[Any], wanted: set[int]) -> dict[int, av.VideoFrame]:
    """Play an AVI from its start. Where a packet gives no frame, the last stays on screen.

    DivX and Xvid write such packets for a picture that has not changed, and around B-frames.
    """
    found: dict[int, av.VideoFrame] = {}
    waiting = sorted(wanted, reverse=True)
    shown = None
    for slot, frame in _avi_slots(decoder, packets):
        while waiting and waiting[-1] < slot and shown is not None:
            found[waiting.pop()] = shown
        if not waiting:
            return found
        if frame.is_corrupt:
            raise Fault(f"is a video that is damaged at frame {slot:,}")
        shown = frame
        if waiting == [slot]:
            break
    if shown is None:
        raise Fault("is a video without a frame that can be shown")
    return found | dict.fromkeys(waiting, shown)


def _avi_slots(decoder: Any, packets: list[Any]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Each frame with its slot of time. All come out as many packets late as the first does."""
    delay = None
    slot = -1
    for number, packet in enumerate([*packets, None]):
        for frame in decoder.decode(packet):
            delay = number if delay is None else delay
            slot = max(slot + 1, number - delay)
            yield slot, frame
