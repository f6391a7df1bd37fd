"""The saved form of a loader's place. See docs/internals/formats.md."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from gpuaug.core import checks, philox
from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import SettingsError
from gpuaug.order.base import Shuffling
from gpuaug.order.schedule import MAX_BATCH_SIZE, Batching, Cursor

VERSION = 1

_CURSOR_KEYS = ("epoch", "step", "position", "layout")  # What a state calls a Cursor's fields.
_MAX_CHANGES = 10_000
_MEANINGS = {
    "samples": "the number of samples",
    "digest": "the digest of the keys and sizes",
    "selection": "the digest of the selection (Subset or Weighted)",
    "buckets": "the digest of the buckets",
    "sizes": "the digest of the photos' sizes",
}


def identity(
    samples: int,
    digest: str,
    shuffling: Shuffling,
    batching: Batching,
    selection: str | None = None,
) -> dict[str, Any]:
    """The data and the settings without which a cursor means nothing."""
    shuffle = shuffling.kind
    if callable(shuffle):  # Functions cannot be compared, but what they return can.
        first_lap = shuffling.permutation(0, samples).astype("<i8")
        shuffle = f"function {zlib.crc32(first_lap.data):08x}"
    forms = {
        "partly global": bool(shuffling.global_parts),
        "resampled": shuffling.resample,
        "selected": selection is not None,
        f"repeated {shuffling.repeats} times": shuffling.repeats > 1,
    }
    suffix = "".join(f", {form}" for form in forms if forms[form])
    settings = {
        "samples": samples,
        "digest": digest,
        "seed": shuffling.seed,
        "shuffle": f"{shuffle}{suffix}" if suffix else shuffle,
        "shuffle_buffer": shuffling.buffer if shuffle == "window" else None,
        "reshuffle": shuffling.reshuffle,
        "drop_last": batching.drop_last,
        "steps_per_epoch": "endless" if batching.endless else batching.steps_per_epoch,
    }
    if shuffling.global_parts:
        settings["global_parts"] = list(shuffling.global_parts)
    return settings if selection is None else settings | {"selection": selection}


def seed_in(state: Any) -> int:
    """A state's seed. It is 0 for a state without one, which `parse` then refuses."""
    seed = state.get("seed", 0) if isinstance(state, Mapping) else 0
    return checks.integer("The state's seed", seed, 0, 2**64 - 1)


def shuffled_as(state: Any, shuffling: Shuffling) -> Shuffling:
    """Replace shuffle=True with the shuffle that it stood for when the state was saved.

    A state that was not shuffled at all gets "global", so that `parse` refuses it.
    """
    if not (isinstance(state, Mapping) and str(state.get("shuffle")).startswith("window")):
        return replace(shuffling, kind="global")
    saved = checks.items(state.get("global_parts", ()))
    parts = tuple(checks.integer("A part in the state", part, 0) for part in saved)
    return replace(shuffling, kind="window", global_parts=parts)


def dump(cursor: Cursor, identity: Mapping[str, Any]) -> dict[str, Any]:
    *place, changes = cursor
    state = {"version": VERSION, **dict(zip(_CURSOR_KEYS, place, strict=True)), **identity}
    return state | {"changes": list(map(list, changes))} if "buckets" in identity else state


def parse(
    state: Any, identity: Mapping[str, Any], recognises: Callable[[str], bool] | None = None
) -> Cursor:
    """The cursor in a saved state. Raises SettingsError unless the state matches `identity`.

    `recognises` says whether a digest other than the identity's is of the same data.
    """
    if not isinstance(state, Mapping) or "version" not in state:
        raise SettingsError("This is no state from gpuaug's state_dict().")
    if state["version"] != VERSION:
        raise SettingsError(
            f"The state has version {checks.shown(state['version'])}. Upgrade gpuaug to load it."
        )
    state = {"selection": None, "global_parts": [], "buckets": None, "sizes": None, **state}
    if missing := [name for name in (*_CURSOR_KEYS, *identity) if name not in state]:
        raise SettingsError(
            f"The state is not a Dataset's: it lacks {', '.join(missing)}. Save it on a rank that "
            "loads data."
        )
    if recognises and state["samples"] == identity["samples"]:
        digest = state["digest"]
        if isinstance(digest, str) and digest != identity["digest"] and recognises(digest):
            state = {**state, "digest": identity["digest"]}
    differences = [
        f"{_MEANINGS.get(name, name)} was {checks.shown(state[name])} and is now {value!r}"
        for name, value in identity.items()
        if state[name] != value
    ]
    if differences:
        raise SettingsError(f"The state is from other data or settings: {'; '.join(differences)}.")
    return _cursor(state, identity)


def _cursor(state: Mapping[str, Any], identity: Mapping[str, Any]) -> Cursor:
    steps = identity.get("steps_per_epoch")  # A number, "endless" or None.
    samples = identity.get("samples")
    last_step = steps - 1 if isinstance(steps, int) else MAX_POSITION
    # With steps_per_epoch, the position runs on from lap to lap.
    last_position = samples - 1 if isinstance(samples, int) and not steps else MAX_POSITION
    first_batch_size = state["layout"]
    if first_batch_size is not None:
        first_batch_size = checks.integer("The state's layout", first_batch_size, 1, MAX_BATCH_SIZE)
    position = checks.integer("The state's position", state["position"], 0, last_position)
    return Cursor(
        epoch=checks.integer("The state's epoch", state["epoch"], 0, philox.MAX_EPOCH),
        step=checks.integer("The state's step", state["step"], 0, last_step),
        position=position,
        first_batch_size=first_batch_size,
        changes=_changes(state.get("changes"), position) if "buckets" in identity else (),
    )


def _changes(saved: Any, position: int) -> tuple[tuple[int, int], ...]:
    pairs = list(map(checks.items, checks.items(saved)))
    if len(pairs) > _MAX_CHANGES or any(len(pair) != 2 for pair in pairs):
        raise SettingsError(
            f"The state's changes must be up to {_MAX_CHANGES:,} pairs, not {checks.shown(saved)}."
        )
    changes = []
    start = -1
    for given, size in pairs:
        start = checks.integer("A position in the state's changes", given, start + 1, position)
        size = checks.integer("A batch size in the state's changes", size, 1, MAX_BATCH_SIZE)
        changes.append((start, size))
    return tuple(changes)
