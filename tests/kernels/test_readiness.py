"""Check 4: the tests move to a GPU when there is one, and `make gpu-report` tells the truth."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu_report
from tests.conftest import GPU

COLLECT_WITH_A_GPU = """
import sys, pytest, torch
torch.cuda.is_available = lambda: True
sys.exit(pytest.main(["--collect-only", "-q", "-m", "kernel", "tests/test_pixels.py"]))
"""


def test_with_a_gpu_the_tests_are_parametrized_for_it():
    root = Path(__file__).parents[2]
    names = subprocess.check_output([sys.executable, "-c", COLLECT_WITH_A_GPU], cwd=root, text=True)
    assert "triton-cuda" in names
    assert "torch-cuda" in names
    assert "triton-cpu" not in names


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("print('fine')", "passed"),
        ("raise SystemExit('planted')", "FAILED"),
        ("import time; time.sleep(60)", "FAILED (out of time)"),
    ],
)
def test_the_report_fails_when_a_part_does(tmp_path, code, verdict):
    parts = [gpu_report.Part("Part", ["-c", code], seconds=2 if "sleep" in code else 60)]
    assert gpu_report.write(parts, tmp_path / "report.md") == (verdict == "passed")
    assert f"## Part: {verdict}" in (tmp_path / "report.md").read_text()


def test_the_report_is_held_to_eight_minutes():
    assert sum(part.seconds for part in gpu_report.parts(None)) < 8 * 60


@pytest.mark.skipif(GPU, reason="there is a GPU")
def test_without_a_gpu_there_is_no_report(tmp_path):
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_report.main(["--output", str(tmp_path / "report.md")])
    assert not (tmp_path / "report.md").exists()
