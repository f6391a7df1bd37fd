"""Triton works where its cache cannot be written."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import gpuaug
from gpuaug.core.system import machine, toolchain
from tests.support.paths import ROOT

triton = pytest.importorskip("triton")

GPU_0 = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    """Triton's home, with Triton as it is outside the tests."""
    with triton.knobs.cache.scope(), triton.knobs.runtime.scope():
        del triton.knobs.cache.dir
        triton.knobs.cache.home_dir = str(tmp_path / "home")
        triton.knobs.runtime.interpret = False
        os.environ.pop("TRITON_CACHE_DIR", None)  # The scope restores it.
        monkeypatch.setenv("GPUAUG_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setattr(toolchain, "_complaint", lambda compiler: None)
        monkeypatch.setenv("CC", "cc")
        machine._note_fallback.cache_clear()
        yield tmp_path / "home"


def block(folder):
    """No folder can be made under a file, even by root."""
    folder.touch()


def make_read_only(monkeypatch, folder):
    """Modes do not hold root back."""
    create = tempfile.TemporaryFile

    def refusing(*, dir, **options):
        if Path(dir).is_relative_to(folder):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return create(dir=dir, **options)

    monkeypatch.setattr(tempfile, "TemporaryFile", refusing)


def entry(key):
    return triton.runtime.cache.get_cache_manager(key)


def written():
    """Where Triton puts a file."""
    return Path(entry("00").put(b"code", "kernel.cubin"))


def test_a_cache_that_can_be_written_stays(home, caplog):
    assert machine.backend("auto", GPU_0) == "triton"
    assert written().is_relative_to(home)
    assert "TRITON_CACHE_DIR" not in os.environ
    assert not caplog.messages


@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_else_gpuaugs_cache_serves_in_a_folder_of_the_users_own(home, tmp_path, caplog, backend):
    block(home)
    assert machine.backend(backend, GPU_0) == "triton"
    folder = written().parents[1]
    assert folder == tmp_path / "cache" / f"triton-{os.geteuid()}"
    assert folder.stat().st_mode & 0o077 == 0
    assert not caplog.messages


@pytest.mark.parametrize("fault", ["blocked", "open to all", "another's", "a link", "shared"])
def test_else_a_temporary_folder_serves_with_one_warning(
    monkeypatch, home, tmp_path, caplog, fault
):
    block(home)
    if fault == "another's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    own = tmp_path / "cache" / f"triton-{os.geteuid()}"
    own.parent.mkdir()
    own.parent.chmod(0o770 if fault == "shared" else 0o700)
    if fault == "blocked":
        block(own)
    elif fault == "a link":
        own.symlink_to(tmp_path)
    else:
        own.mkdir()
        own.chmod(0o777 if fault == "open to all" else 0o700)
    assert [machine.backend("auto", GPU_0) for _ in range(2)] == ["triton", "triton"]
    assert not written().is_relative_to(tmp_path)
    (warning,) = caplog.messages
    assert str(home) in warning and "set TRITON_CACHE_DIR" in warning


def test_what_a_read_only_cache_holds_is_still_found(monkeypatch, home):
    entry("01").put(b"built with the image", "launcher.so")
    make_read_only(monkeypatch, home)
    assert machine.backend("auto", GPU_0) == "triton"
    assert not written().resolve().is_relative_to(home)
    assert Path(entry("01").get_file("launcher.so")).read_bytes() == b"built with the image"


def test_with_no_folder_at_all_auto_warns_and_triton_is_refused(
    monkeypatch, home, tmp_path, caplog
):
    block(home)
    block(tmp_path / "cache")
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    monkeypatch.setattr(toolchain, "is_prebuilt", lambda: False)
    assert machine.backend("auto", GPU_0) == "cpu"
    (warning,) = caplog.messages
    assert "Set TMPDIR" in warning
    with pytest.raises(gpuaug.SettingsError, match=f"Triton cannot write to {home}"):
        machine.backend("triton", GPU_0)


@pytest.mark.slow
def test_a_kernel_compiles_without_a_home_and_leaves_nothing_behind(home, tmp_path):
    block(home)
    (tmp_path / "tmp").mkdir()
    script = """
import torch
from gpuaug.core.system import machine, toolchain
from tests.support import compiler
toolchain._complaint = lambda compiler: None
print(machine.backend("auto", torch.device("cuda", 0)))
report = compiler._report("random_patch", ["sm_90"], ["14x14"], None, False)
print(*(usage["kernel"] for usage in report))
"""
    places = {"GPUAUG_CACHE_DIR": str(home / "cache"), "TMPDIR": str(tmp_path / "tmp")}
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | places, text=True)
    assert printed == "triton\n_random_patch\n"
    assert not list((tmp_path / "tmp").glob("gpuaug-*"))
