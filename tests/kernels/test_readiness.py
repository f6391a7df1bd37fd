"""Check 4: the tests move to a GPU when there is one. `tests/report` covers the report."""

import subprocess
import sys

from tests.support.paths import ROOT

COLLECT_WITH_A_GPU = """
import sys, pytest, torch
torch.cuda.is_available = lambda: True
sys.exit(pytest.main(["--collect-only", "-q", "-m", "kernel", "tests/backends/test_pixels.py"]))
"""


def test_with_a_gpu_the_tests_are_parametrized_for_it():
    names = subprocess.check_output([sys.executable, "-c", COLLECT_WITH_A_GPU], cwd=ROOT, text=True)
    assert "triton-cuda" in names
    assert "cpu-to-cuda" in names
    assert "triton-cpu" not in names
