"""The package works when it is installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.paths import ROOT


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_holds_the_kernels_and_runs(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "gpu-kit")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignore)
    subprocess.run([sys.executable, "-m", "build", "-n", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"gpuaug"}

    script = """
import gpuaug, gpuaug.kernels.resize as kernel, numpy
print(kernel.__file__, *gpuaug.Augment(gpuaug.Resize(4))([numpy.zeros((8, 8), "uint8")]).shape)
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    # The checkout's machine code serves the wheel too, which saves compiling it again.
    environment["GPUAUG_CACHE_DIR"] = str(ROOT / "gpuaug" / "__pycache__")
    output = subprocess.check_output([sys.executable, "-c", script], cwd=site, env=environment)
    assert output.decode() == f"{site}/gpuaug/kernels/resize.py 1 3 4 4\n"
