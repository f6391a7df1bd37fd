"""Builds the seek indexes of shards ahead of time, for `gpuaug index --seek`."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import gpuaug
from gpuaug.core.errors import Fault, Skipper
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.progress import progress
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.runs import CHANGED
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.regions import index_all
from gpuaug.pipeline.reading import RecordRun
from gpuaug.samples.members import Members
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.paths import locate
from gpuaug.sources.shards.source import Shards

# Samples are read together until there are so many, or they have so many bytes.
_RUN = 64
_RUN_BYTES = 8 << 20
_QUEUED_RUNS = 128


def build(shards: list[str], cache: Path, image: str | None, on_error: str, threads: int) -> str:
    """Build the indexes that are missing from the cache, and return a summary."""
    reading = Reading(cache_dir=cache)
    source = Shards(locate(shards, reading.storage), reading)  # A folder's splits all get them.
    members = Members(image, None, ())
    contents = source.scan()
    Skipper(on_error, "shards").judge(contents.faults, len(contents.counts))
    samples = sum(contents.counts)
    totals = Counter[str]()
    work = partial(_index_run, source, members, Buffers(2 * _RUN_BYTES), cache)
    ranges = (range(first, min(first + _RUN, samples)) for first in range(0, samples, _RUN))
    with Lifetime() as lifetime:
        lifetime.on_close(source.close_files)
        runs = source.read_ahead(lifetime, ranges, list, _RUN * _QUEUED_RUNS)
        pool = ThreadPoolExecutor(threads)
        lifetime.on_close(partial(pool.shutdown, cancel_futures=True))
        # `map` would queue every run of a billion samples at once.
        parts = iter(lambda: list(islice(runs, _QUEUED_RUNS)), [])
        results = (counts for part in parts for counts in pool.map(work, part))
        for counts in progress(results, "Seek indexes", "run", -(-samples // _RUN)):
            totals += counts
    if samples and totals["imageless"] == samples:
        record = source.read(0)
        try:
            record.read(members.image(record))
        except Fault as fault:
            raise gpuaug.Error(f"No sample can be indexed: the first {fault.problem}.") from None
    return (
        f"{totals['usable']:,} of {samples:,} samples have a seek index in {cache} "
        f"({totals['new']:,} examined now). Any others are decoded the ordinary way."
    )


def _index_run(
    source: Shards, members: Members, buffers: Buffers, cache: Path, numbers: range
) -> Counter[str]:
    counts = Counter[str]()
    record_run = RecordRun(buffers)
    for number in numbers:
        record = source.read(number)
        try:
            image = members.image(record)
            record_run.add(record, image)
        except Fault:  # It has nothing to index.
            counts["imageless"] += 1
        else:
            _, writable = record.seek_index(image) or (None, False)
            if not writable:
                raise _not_kept(cache)
        if record_run.size > _RUN_BYTES or source.crowded or number == numbers[-1]:
            counts += _index(record_run, cache)
            record_run = RecordRun(buffers)
    return counts


def _index(record_run: RecordRun, cache: Path) -> Counter[str]:
    record_run.read()
    for place, fault in record_run.faults.items():
        raise fault.at(record_run.record(place).shard, record_run.record(place).key)
    headers, _ = parse_headers(record_run.buffer, record_run.ranges, False)
    usable = index_all(record_run.buffer, record_run.ranges, headers)
    if not record_run.keep_seek_indexes():
        raise _not_kept(cache)
    record_run.close()
    new = int((record_run.ranges["seek_index_state"] == CHANGED).sum())
    return Counter(usable=usable, new=new)


def _not_kept(cache: Path) -> gpuaug.Error:
    return gpuaug.Error(
        f"Cannot keep seek indexes in {cache}: it is read-only, or its disk is nearly full. "
        "Make room, or pass --cache-dir."
    )
