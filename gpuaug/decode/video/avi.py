"""Finds the frames of an AVI, whose packets do not say when their frames are shown."""

from collections.abc import Iterator
from typing import Any

import av

from gpuaug.core.errors import Fault


def play(decoder: Any, packets: list[Any], wanted: set[int]) -> dict[int, av.VideoFrame]:
    """Play an AVI from its start. Where a packet gives no frame, the last stays on screen.

    DivX and Xvid write such packets for a picture that has not changed, and around B-frames.
    """
    found: dict[int, av.VideoFrame] = {}
    waiting = sorted(wanted, reverse=True)
    shown = None
    for slot, frame in _slots(decoder, packets):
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


def _slots(decoder: Any, packets: list[Any]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames come out a fixed number of packets late, which the first one tells."""
    delay = None
    slot = -1
    for number, packet in enumerate([*packets, None]):
        for frame in decoder.decode(packet):
            delay = number if delay is None else delay
            slot = max(slot + 1, number - delay)
            yield slot, frame
