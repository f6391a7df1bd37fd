"""Feeds decode_on="auto" the timings of a loop that waits for the host, whatever the real ones."""

from types import SimpleNamespace

from gpuaug.pipeline import decode_choice
from gpuaug.pipeline.image_rows import ImageRows
from gpuaug.pipeline.rows import Seconds

DECODING = Seconds(read=0.1, decode=1.0, copy=0.1)


def starve(monkeypatch):
    """A batch takes a second on the host, and half of that on the device."""
    clock = SimpleNamespace(now=0.0)
    cost = ImageRows.cost

    def timed(rows):
        seconds = 0.5 if rows.jpegs_on_device else 1.0
        clock.now += seconds
        return cost(rows)._replace(
            decoding=DECODING.decode, working=sum(DECODING), waited=0.9 * seconds
        )

    monkeypatch.setattr(ImageRows, "cost", timed)
    monkeypatch.setattr(decode_choice, "perf_counter", lambda: clock.now)
