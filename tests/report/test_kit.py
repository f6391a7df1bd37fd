"""The kit is small and whole, and its command changes nothing outside it.

pip fetches from a folder of made-up wheels here.
"""

import os
import subprocess
import sys
import zipfile

import pytest
from packaging.requirements import Requirement

import gpuaug
from benchmarks.kit import __main__ as kit
from benchmarks.kit import run, shards, wheels
from tests.support.shards import jpegs, numbered, photo_shard, samples


def wheel(folder, name, tag="py3-none-any", needs=(), content=b""):
    stem = name.replace("-", "_").replace(".", "_")
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: 9999\n"
    with zipfile.ZipFile(folder / f"{stem}-9999-{tag}.whl", "w") as archive:
        requires = "".join(f"Requires-Dist: {need}\n" for need in needs)
        archive.writestr(f"{stem}-9999.dist-info/METADATA", about + requires)
        archive.writestr(f"{stem}-9999.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        archive.writestr(f"{stem}.py", content)


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    folder.mkdir()
    for requirement in map(Requirement, wheels.needed(kit.ROOT / "pyproject.toml")):
        if requirement.name != "simplejpeg":
            wheel(folder, requirement.name, needs=["numpy", "pytest", "indirect"])
    for name in wheels.PEERS:
        wheel(folder, name, needs=["torch"])
    for name in "numpy", "pytest", "indirect":
        wheel(folder, name)
    for python in "cp311", "cp312", "cp313":
        for processor in "x86_64", "aarch64":
            wheel(folder, "simplejpeg", f"{python}-{python}-manylinux_2_24_{processor}")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def test_the_kit_holds_the_source_the_missing_wheels_and_the_shards(index, small, tmp_path):
    output = tmp_path / "kit"
    kit.main(["--shards", str(small), "--output", str(output)])
    names = {path.name for path in (output / "wheels").iterdir()}
    assert "simplejpeg-9999-cp312-cp312-manylinux_2_24_x86_64.whl" in names
    carried = {name.partition("-")[0] for name in names}
    assert {"indirect", "webdataset", "pytest_xdist", "pytest_benchmark", "kornia"} <= carried
    assert not carried & {"numba", "numpy", "pillow", "pytest", "torch", "triton"}
    assert samples(output / "shards") == numbered(range(23))
    assert (output / "source/gpuaug/kernels/resize.py").is_file()
    assert not [path for path in output.rglob("*") if path.is_symlink() or path.suffix == ".nbi"]

    wheel(index, "large", content=bytes(kit.MAX_BYTES))
    with pytest.raises(SystemExit, match="over its limit of 50 MB"):
        kit.main(["--wheel", "large", "--output", str(output)])
    assert (output / "shards").exists()
    kit.main(["--output", str(output)])
    assert not (output / "shards").exists()


def test_a_folder_that_is_no_kit_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SystemExit, match="exists and is no kit"):
        kit.main(["--output", str(tmp_path)])
    assert (tmp_path / "thesis.tex").exists()


@pytest.mark.parametrize("share", [0.4, 0.75, 1.5])
def test_shards_that_do_not_fit_are_cut_after_a_whole_sample(tmp_path, share):
    given = [photo_shard(tmp_path / f"{i}.tar", range(20 * i, 20 * i + 20)) for i in range(2)]
    room, folder = int(share * given[0].stat().st_size), tmp_path / "taken"
    shards.copy(given, folder, room)
    assert room - 6000 < kit.size(folder) <= room  # A sample and the end mark are under 6 KB.
    taken = jpegs(sorted(folder.iterdir()))
    assert taken.items() <= jpegs(given).items()
    assert samples(folder) == numbered(range(len(taken)))


def test_shards_that_the_peers_cannot_read_or_that_leave_no_sample_are_refused(tmp_path):
    packed = kit.ROOT / "tests/fixtures/shard.tar.gz"
    with pytest.raises(gpuaug.Error, match="no plain tar"):
        shards.copy([packed], tmp_path / "a", 10**6)
    with pytest.raises(gpuaug.Error, match="no sample fits in the 2,000 bytes"):
        shards.copy([photo_shard(tmp_path / "0.tar", range(3))], tmp_path / "b", 2000)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the command needs Python's -P")
def test_the_command_runs_the_kits_own_report_with_its_wheels_and_shards(tmp_path):
    for folder in "wheels", "shards", "source/benchmarks":
        (tmp_path / folder).mkdir(parents=True)
    wheel(tmp_path / "wheels", "carried")
    (tmp_path / "source/benchmarks/__init__.py").touch()
    (tmp_path / "source/benchmarks/gpu_report.py").write_text(
        "import carried, os, sys\n"
        "print(carried.__file__, os.environ['TRITON_CACHE_DIR'], *sys.argv[1:])"
    )
    command = f"""
from benchmarks.kit import run
run.__file__, run.check_machine = {str(tmp_path / "run.py")!r}, lambda: None
run.main()
"""
    for _ in "unpacked", "found":
        printed = subprocess.check_output([sys.executable, "-c", command, "tests"], cwd=kit.ROOT)
        paths = [tmp_path / "work/site/carried.py", tmp_path / "work/triton"]
        assert printed.decode().split() == [
            *map(str, paths),
            "--shards",
            f"{tmp_path}/shards",
            "tests",
        ]


def test_the_command_says_what_the_machine_lacks(monkeypatch):
    monkeypatch.setattr(run.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(run.platform, "system", lambda: "Linux")
    monkeypatch.setattr(run, "PYTHON", "2.7")
    with pytest.raises(SystemExit, match=r"for Python 2\.7 on x86_64 Linux, and this is Python 3"):
        run.check_machine()
    monkeypatch.setattr(run, "PYTHON", "{}.{}".format(*sys.version_info))
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(SystemExit, match="lacks timm"):
        run.check_machine()
