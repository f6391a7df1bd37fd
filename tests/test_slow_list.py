"""tests/slow.txt names tests that exist, and marks just those."""

import pytest

from tests.support import slow
from tests.support.paths import ROOT


def test_each_entry_names_something_that_exists():
    for entry in slow.listed():
        path, _, function = entry.partition("[")[0].partition("::")
        assert (ROOT / path).exists(), entry
        assert not function or f"def {function}(" in (ROOT / path).read_text(), entry


@pytest.mark.parametrize(
    ("entry", "marked"),
    [
        ("tests", True),
        ("tests/test_slow_list.py", True),
        ("tests/test_slow_list.py::test_an_entry_marks_what_it_covers", True),
        ("tests/test_slow_list.py::test_an_entry", False),
        ("tests/test_slow", False),
    ],
)
def test_an_entry_marks_what_it_covers(monkeypatch, request, entry, marked):
    marks = []
    monkeypatch.setattr(slow, "listed", lambda: [entry])
    monkeypatch.setattr(request.node, "add_marker", marks.append)
    slow.pytest_collection_modifyitems([request.node])
    assert [mark.name for mark in marks] == ["slow"] * marked
