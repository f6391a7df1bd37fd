"""A scanned blend as a tree with its effective weights, for `inspect`."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.blends.leaves import Leaf, Node

_HEAD = f"{'Weight':>8}  {'Samples':>13}  {'Per epoch':>13}  Source"
_ROW = "{weight:>8.2%}  {samples:>13,}  {per_epoch:>13,}  {name}"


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
    return "\n".join([_HEAD, *_lines(tree, 0)])


def _lines(node: dict[str, Any], depth: int) -> Iterator[str]:
    notes = [f"{name}={value}" for name, value in node.get("subflavors", {}).items()]
    notes += (f"aux {name}" for name in node.get("aux", ()))
    name = "  " * depth + node["name"]
    if notes:
        name += f" ({', '.join(notes)})"
    yield _ROW.format_map(node | {"name": name})
    for part in node.get("parts", ()):
        yield from _lines(part, depth + 1)
