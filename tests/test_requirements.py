"""Installing leaves a working torch and Triton alone, and the lower bounds are what is tested."""

import os
import sys
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpuaug.core.system import toolchain
from tests.support.paths import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest installs it.

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
NEEDS = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize(
    "build",
    [
        "2.9.0a0+50eac811a6.nv25.9",
        "2.11.0a0+a6c236b9fd.nv26.3",
        "2.9.1+rocm6.4",
        "2.9.0+cpu",
        "2.17.0.dev20261201+cu130",
    ],
)
def test_the_builds_of_torch_that_people_have_will_do(build):
    assert NEEDS["torch"].specifier.contains(build, prereleases=True)


def test_nothing_asks_for_a_triton_besides_torchs_own():
    everything = [*PROJECT["dependencies"], *(line for extra in EXTRAS.values() for line in extra)]
    assert not [line for line in everything if "triton" in Requirement(line).name.lower()]


def test_each_requirement_has_a_lower_bound_and_only_numba_an_upper_one():
    for need in NEEDS.values():
        expected = {">=", "<"} if need.name == "numba" else {">="}
        assert {bound.operator for bound in need.specifier} == expected, need


@pytest.mark.skipif(os.environ.get("GPUAUG_TEST_STACK") != "oldest", reason="for make test-oldest")
def test_the_oldest_stack_is_at_every_lower_bound():
    import triton

    assert PROJECT["requires-python"] == ">={}.{}".format(*sys.version_info)
    assert Version(triton.__version__).release[:2] == toolchain.OLDEST_TRITON
    extras = [line for name in ("lmdb", "parquet", "s3", "video") for line in EXTRAS[name]]
    for need in [*NEEDS.values(), *map(Requirement, extras)]:
        (bound,) = (each for each in need.specifier if each.operator == ">=")
        assert Version(version(need.name)) == Version(Version(bound.version).base_version), need
