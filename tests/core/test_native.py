"""Machine code on disk is used again, but never once its source has changed."""

import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "far/__init__.py": "",
    "far/away/__init__.py": "",
    "far/away/constants.py": "OFFSET = 100\n",
    "far/unrelated.py": "VALUE = 1\n",
    "far/helpers.py": """
from gpuaug.core.native import helper
from .away.constants import OFFSET

@helper
def shifted(x):
    return x + OFFSET
""",
    "near/__init__.py": "",
    "near/loop.py": """
from gpuaug.core.native import native
from toy.far import helpers

@native
def run(x):
    return 2 * helpers.shifted(x)
""",
}
RUN = "from toy.near.loop import run; print(run(1), len(run.stats.cache_misses))"


@pytest.fixture
def toy(tmp_path):
    for name, text in FILES.items():
        path = tmp_path / "toy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "toy"


def result_and_compiles(toy):
    paths = os.pathsep.join([str(toy.parent), *sys.path])
    command = [sys.executable, "-B", "-c", RUN]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, text=True)
    return tuple(map(int, output.split()))


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_to_a_helper_or_a_constant_in_another_folder_recompiles(toy):
    assert result_and_compiles(toy) == (202, 1)
    edit(toy / "far/unrelated.py", "1", "2")
    assert result_and_compiles(toy) == (202, 0)
    edit(toy / "far/helpers.py", "x + OFFSET", "x - OFFSET")
    assert result_and_compiles(toy) == (-198, 1)
    edit(toy / "far/away/constants.py", "100", "200")
    assert result_and_compiles(toy) == (-398, 1)
