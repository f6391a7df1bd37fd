"""Imports transformers, whose own `kernels` package the repository's folder of that name hides."""

import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.paths import ROOT


def import_or_skip(module):
    with mock.patch.object(sys, "path", [p for p in sys.path if Path(p).resolve() != ROOT]):
        pytest.importorskip("transformers.activations")  # It imports `kernels`, if that is there.
        return pytest.importorskip(module)
