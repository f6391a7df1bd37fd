"""Gives the mark `slow` to the tests that tests/slow.txt names."""

import os

import pytest

from tests.support.paths import ROOT


def listed() -> list[str]:
    lines = (ROOT / "tests/slow.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def covers(entry: str, node: str) -> bool:
    """Whether it is that test, or its folder, file or function."""
    return node == entry or node.startswith((f"{entry}/", f"{entry}::", f"{entry}["))


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    # The oldest and newest stacks run what tests/stacks.txt names, however long it takes.
    entries = [] if os.environ.get("GPUAUG_TEST_STACK") else listed()
    for item in items:
        if any(covers(entry, item.nodeid) for entry in entries):
            item.add_marker(pytest.mark.slow)
