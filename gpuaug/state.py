"""The saved form of a loader's place. docs/order.md gives the format."""

from collections.abc import Mapping
from typing import Any

from gpuaug import checks, philox
from gpuaug.errors import SettingsError
from gpuaug.schedule import Cursor

VERSION = 1

_MEANINGS = {"samples": "the number of samples", "digest": "the digest of the keys and sizes"}


def dump(cursor: Cursor, identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` holds the data and the settings without which the cursor means nothing."""
    return {"version": VERSION, **cursor._asdict(), **identity}


def parse(state: Any, identity: Mapping[str, Any]) -> Cursor:
    if not isinstance(state, Mapping) or "version" not in state:
        raise SettingsError("This is no state from a gpuaug Dataset's state_dict().")
    if state["version"] != VERSION:
        raise SettingsError(
            f"The state has version {state['version']!r}. Upgrade gpuaug to load it."
        )
    if missing := [name for name in (*Cursor._fields, *identity) if name not in state]:
        raise SettingsError(f"The state lacks {', '.join(missing)}.")
    differences = [
        f"{_MEANINGS.get(name, name)} was {state[name]!r} and is now {value!r}"
        for name, value in identity.items()
        if state[name] != value
    ]
    if differences:
        raise SettingsError(f"The state is from other data or settings: {'; '.join(differences)}.")
    return Cursor(
        checks.integer("The state's epoch", state["epoch"], 0, philox.MAX_EPOCH),
        checks.integer("The state's position", state["position"], 0, identity["samples"] - 1),
        None if state["layout"] is None else checks.integer("The state's layout", state["layout"]),
    )
