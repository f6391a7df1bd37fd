"""A scanned blend as a tree with its effective weights, for `inspect`."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.blends.leaves import Leaf, Node

_COLUMNS = "{:>8}  {:>13}  {:>13}  {}"


def describe(source: Blended) -> dict[str, Any]:
    amounts = dict(zip(source.tree.leaves(), source.amounts, strict=True))
    return _node(source.tree, amounts, sum(source.amounts, Fraction()))


def _node(node: Node, amounts: dict[Leaf, Fraction], total: Fraction) -> dict[str, Any]:
    leaves = list(node.leaves())
    amount = sum(amounts[leaf] for leaf in leaves)
    about: dict[str, Any] = {
        "name": node.leaf.name if node.leaf else str(node.part.source),
        "weight": float(amount / total),
        "samples": sum(len(leaf.kept) for leaf in leaves),
        "per_epoch": round(amount),
    }
    if node.leaf:
        origin = node.leaf.origin
        return about | {"subflavors": dict(origin.subflavors), "aux": list(origin.aux)}
    parts = [_node(child, amounts, total) for child in node.children]
    if len(parts) == 1 and parts[0]["name"] == about["name"]:  # A prepared folder.
        return parts[0]
    return about | {"parts": parts}


def text(tree: dict[str, Any]) -> str:
    head = _COLUMNS.format("Weight", "Samples", "Per epoch", "Source")
    return "\n".join([head, *_lines(tree, 0)])


def _lines(node: dict[str, Any], depth: int) -> Iterator[str]:
    notes = [f"{name}={value}" for name, value in node.get("subflavors", {}).items()]
    notes += (f"aux {name}" for name in node.get("aux", ()))
    name = "  " * depth + node["name"] + f" ({', '.join(notes)})" * bool(notes)
    numbers = f"{node['weight']:.2%}", f"{node['samples']:,}", f"{node['per_epoch']:,}"
    yield _COLUMNS.format(*numbers, name)
    for part in node.get("parts", ()):
        yield from _lines(part, depth + 1)
