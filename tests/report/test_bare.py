"""The report's tests are all found on a machine with only the assumed packages and the kit's."""

import re
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks import gpu_report
from benchmarks.kit import run, wheels

HIDE_AND_TEST = """
import os, sys
for name in sys.argv[1].split():
    sys.modules.setdefault(name, None)
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
import pytest
sys.exit(pytest.main(sys.argv[2:]))
"""


def with_their_needs(requirements):
    found, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate()):
            found.add(name)
            for installed in metadata.distributions(name=name):
                waiting += map(Requirement, installed.requires or [])
    return found


def pytest_without(modules, *arguments):
    command = [sys.executable, "-c", HIDE_AND_TEST, " ".join(modules), *map(str, arguments)]
    return subprocess.run(command, cwd=gpu_report.ROOT, capture_output=True, text=True)


def test_what_the_kit_leaves_out_comes_with_the_assumed_packages():
    assert with_their_needs(run.ASSUMED) >= wheels.ON_THE_MACHINE


def test_a_bare_machine_lacks_only_the_gpu_tests_of_video():
    carried = wheels.needed(gpu_report.ROOT / "pyproject.toml")
    # DALI installs optree, which torch imports if it finds its metadata. That is not hidden here.
    there = with_their_needs([*run.ASSUMED, *carried, "optree"])
    absent = [
        module
        for module, owners in metadata.packages_distributions().items()
        if not there.intersection(map(canonicalize_name, owners))
        and not (gpu_report.ROOT / module).exists()
    ]
    assert {"av", "lmdb", "scipy"} <= set(absent)
    (part,) = [part for part in gpu_report.parts(None) if part.title == "Tests"]
    arguments = *part.arguments[2:], "-p", "xdist.plugin", "--collect-only"
    bare, full = pytest_without(absent, *arguments), pytest_without([], *arguments)
    assert bare.returncode == full.returncode == 0, bare.stdout.partition("ERRORS")[2]
    kept, every = (
        set(re.findall(r"^(tests/\S+\.py)::", done.stdout, re.M)) for done in (bare, full)
    )
    assert every - kept == {"tests/pipeline/test_clips.py"}
    assert "tests/pipeline/test_clips.py needs av, which is not installed" in bare.stdout


def test_an_absent_extra_skips_and_any_other_absent_module_fails(tmp_path):
    for name, module in ("extra", "moto.server"), ("typo", "motto"):
        (tmp_path / f"test_{name}_file.py").write_text(f"import {module}")
        (tmp_path / f"test_{name}_call.py").write_text(f"def test_it(): import {module}")
    options = "-p", "tests.support.extras", "-rs", "--continue-on-collection-errors"
    printed = pytest_without(["moto"], *options, tmp_path).stdout
    assert "1 failed, 2 skipped, 1 error" in printed
    assert "test_extra_file.py needs moto, which is not installed" in printed
    assert "test_extra_call.py::test_it needs moto, which is not installed" in printed
