"""`survey`, which makes an array of a function's result for every sample of a source."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.cooking.sample import RawSample
from gpuaug.core import checks
from gpuaug.core.errors import (
    DataError,
    Error,
    Fault,
    OnError,
    SettingsError,
    Skipper,
    blame_function,
    check_on_error,
)
from gpuaug.core.progress import progress
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.dataset.settings import reading_of
from gpuaug.feeds.blends.blend import Blend
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.wrappers import Repeated
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.sources.base import blame
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.storage.network import RETRIES, TIMEOUT

_REMOTE_THREADS = 32  # Each waits for one request at a time. Local files are quickest on one.
_MAX_THREADS = 4096
_REMOTE_TASK = 8  # Samples.
_LOCAL_TASK = 256
_CHUNK = 1 << 14  # Results that are held one by one, before they become one array.
# numpy pads every text to the longest, at 4 bytes a character. Longer ones stay Python's strings.
_MAX_PADDED_TEXT = 64

Result = tuple[int, NDArray[Any] | DataError]  # With its sample's number.


def survey(
    source: Any,
    function: Callable[[RawSample], Any],
    *,
    on_error: OnError = "raise",
    fill: Any = None,
    threads: int | None = None,
    encoding: str | None = None,
    max_member_bytes: int = MAX_MEMBER_BYTES,
    root: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    timeout: float = TIMEOUT,
    retries: int = RETRIES,
) -> NDArray[Any]:
    """A function's result for each sample, in the order in which Subset and Weighted count them.

        scores = gpuaug.survey(shards, lambda sample: sample["json"]["similarity"])
        np.save("scores.npy", scores)

    Only the members that the function asks for are read. The other keywords are a Dataset's.

    Args:
        source: Anything that a `Dataset` takes as its source.
        function: Takes a sample, whose members come decoded as for a cooker. It returns a number, a
            boolean or a text, or equally many of one of those for every sample. With a text of
            more than 64 characters, the array's dtype is object.
        on_error: "raise", "skip", or a function of the error that says whether to skip.
        fill: The result of a sample that is skipped.
        threads: That call the function. By default one, or 32 for remote shards.
    """
    options = dict(locals())
    checks.function("survey's function", function)
    if check_on_error(on_error) != "raise" and _as_result(fill) is None:
        raise SettingsError(
            "To skip samples, survey needs a result for them that is like the others, such as "
            f"fill=False or fill=math.nan, not {checks.shown(fill)}."
        )
    if threads is not None:
        threads = checks.integer("threads", threads, 1, _MAX_THREADS)
    reading = reading_of(options, seek_index=False, decoder=MemberDecoder(encoding))
    given = source.source if isinstance(source, Repeated) else source
    whole = Blended(given if isinstance(given, Blend) else Blend([given]), reading, lazy=True)
    with Lifetime() as lifetime:
        lifetime.on_close(whole.close_files)
        contents = whole.scan()
        Skipper(on_error, "shards").judge(contents.faults, len(contents.counts))
        total = sum(leaf.selection.size for leaf in whole.tree.leaves())
        if not total:
            raise Error(f"{whole}: there are no samples to read.")
        if whole.is_remote:
            reading.storage.network.hold_for(lifetime)
        tasks = whole.selected(_REMOTE_TASK if whole.is_remote else _LOCAL_TASK)
        threads = threads or (_REMOTE_THREADS if whole.is_remote else 1)
        work = partial(_results, whole, function, reading.decoder)
        results = chain.from_iterable(_in_order(lifetime, work, tasks, threads))
        return _gather(progress(results, "Surveying", "sample", total), whole, on_error, fill)


def _in_order(
    lifetime: Lifetime,
    work: Callable[[list[int]], list[Result]],
    tasks: Iterator[list[int]],
    threads: int,
) -> Iterator[list[Result]]:
    """`work` on each task, with only a few under way at a time."""
    if threads == 1:
        yield from map(work, tasks)
        return

    def run(future: Future[list[Result]], task: list[int]) -> None:
        try:
            future.set_result(work(task))
        except BaseException as error:  # `result` raises it.
            future.set_exception(error)

    workers = lifetime.start_workers(threads)
    pending: deque[Future[list[Result]]] = deque()
    for task in tasks:
        pending.append(Future())
        workers.submit(partial(run, pending[-1], task))
        if len(pending) > 2 * threads:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


def _results(
    source: Blended, function: Callable[[RawSample], Any], decoder: MemberDecoder, task: list[int]
) -> list[Result]:
    results: list[Result] = []
    for number in task:
        try:
            results.append((number, _call(function, RawSample(source.read(number), decoder))))
        except Fault as fault:
            results.append((number, blame(source, fault, number)))
    return results


def _call(function: Callable[[RawSample], Any], sample: RawSample) -> NDArray[Any]:
    try:
        value = function(sample)
    except Fault:  # A member cannot be read.
        raise
    except Exception as error:
        blame_function("survey's function", error)
    if (result := _as_result(value)) is None:
        raise Fault(
            f"made survey's function return {checks.shown(value)}",
            "Return a number, a boolean or a text, or a tuple of only numbers or only texts",
        )
    return result


def _as_result(value: Any) -> NDArray[Any] | None:
    """A value as an array, or None if that would change it, as it does numbers among texts."""
    try:
        result = np.asarray(value)
    except ValueError:  # Lists of different lengths.
        return None
    if result.dtype.kind != "U":
        return result if result.dtype.kind in "biuf" else None
    texts = np.array(value, object)
    if not all(isinstance(text, str) for text in texts.flat):
        return None
    return texts if any(len(text) > _MAX_PADDED_TEXT for text in texts.flat) else result


def _is_text(result: NDArray[Any]) -> bool:
    return result.dtype.kind in "UO"


def _gather(
    results: Iterator[Result], source: Blended, on_error: OnError, fill: Any
) -> NDArray[Any]:
    skipper = Skipper(on_error, "samples", shards=len(source.paths))
    filling = _as_result(fill)
    chunks = []
    chunk: list[NDArray[Any]] = []
    first = None
    for number, found in results:
        errors = [found] if isinstance(found, DataError) else []
        skipper.judge(errors, 1)
        result = np.asarray(filling if errors else found)
        first = result if first is None else first
        if result.shape != first.shape or _is_text(result) != _is_text(first):
            shown = checks.shown(result.tolist())
            problem = f"has the result {shown}, and the first had {checks.shown(first.tolist())}"
            advice = "Make all results, and fill, as long as each other, and all numbers or texts"
            raise blame(source, Fault(problem, advice, skippable=False), number)
        if len(chunk) == _CHUNK:
            chunks.append(_stacked(chunk))
            chunk = []
        chunk.append(result)
    return np.concatenate([*chunks, _stacked(chunk)])


def _stacked(results: list[NDArray[Any]]) -> NDArray[Any]:
    """One array of all. np.array is quicker, but would nest each long text's own array."""
    has_objects = any(result.dtype.kind == "O" for result in results)
    return np.stack(results) if has_objects else np.array(results)
