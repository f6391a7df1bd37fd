"""Whether Triton can run here: its version, its cache, and a compiler for its launchers."""

import logging
import os
import re
import shutil
import stat
import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from gpuaug.core.system.cache import folder as cache_folder

OLDEST_TRITON = (3, 5)  # That of the oldest torch in pyproject.toml.

_INSTALL_TRITON = "Install a GPU build of torch 2.9 or later, which brings its own Triton"
_INSTALL = (
    "Install gcc and Python's headers (apt-get install gcc python3-dev, or conda install gcc), "
    "or name a compiler in CC"
)

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH

log = logging.getLogger("gpuaug")


def unfit_triton() -> str | None:
    """Why Triton is missing or too old, or None. pip does not check, as it is no dependency."""
    try:
        import triton
    except ImportError as error:
        return f"Triton cannot be imported ({error}). {_INSTALL_TRITON}"
    # What is left of an uninstalled Triton still imports, as an empty package.
    version = getattr(triton, "__version__", "of no version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TRITON:
        oldest = ".".join(map(str, OLDEST_TRITON))
        return f"Triton must be {oldest} or later, and this one is {version}. {_INSTALL_TRITON}"
    return None


def lack() -> str | None:
    """What is missing for a GPU and how to get it, or None if nothing is.

    A cache that cannot be written is replaced on the way.
    """
    if unfit := unfit_triton():
        return unfit
    import triton

    if triton.knobs.runtime.interpret:
        return None
    try:
        _make_cache_writable()
    except OSError as error:
        return (
            f"Triton cannot write to {triton.knobs.cache.dir}, nor to a temporary folder "
            f"({error.strerror}). Set TMPDIR to a folder that can be written"
        )
    if triton.knobs.build.impl:
        return None
    # The order in which Triton looks.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if compiler is None:
        return f"Triton needs a C compiler, and there is no gcc or clang on PATH. {_INSTALL}"
    if complaint := _complaint(compiler):
        return f"Triton needs a C compiler, and {compiler} fails ({complaint}). {_INSTALL}"
    return None


def is_prebuilt() -> bool:
    """Whether Triton starts from its cache alone, as in an image that was built with one.

    The cache may still lack some kernel's launcher, so only an explicit choice relies on this.
    """
    import triton

    try:
        return bool(triton.runtime.driver.active.utils)
    except Exception:  # It tried to build, or found no driver.
        return False


@cache
def _complaint(compiler: str) -> str | None:
    """The compiler's first error, if any. Slim images may lack the C headers, or Python's."""
    headers = sysconfig.get_path("include", "posix_prefix")
    command = [compiler, "-E", "-x", "c", f"-I{headers}", "-o", os.devnull, "-"]
    try:
        done = subprocess.run(
            command, input="#include <Python.h>\n", capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return error.strerror
    if not done.returncode:
        return None
    errors = [line for line in done.stderr.splitlines() if "error" in line]
    return errors[0] if errors else f"exit status {done.returncode}"


def _make_cache_writable() -> None:
    """Give Triton another cache, for this whole process, if its own cannot be written.

    Triton loads every kernel and launcher from its cache, so it cannot run without one. A container
    often has a read-only home, or a user without any. Raises OSError if no folder will do.
    """
    import triton

    settings = triton.knobs.cache
    if settings.manager_class is None and not _is_writable(Path(settings.dir)):
        settings.dir = str(_replacement(Path(settings.dir)))


def _replacement(wanted: Path) -> Path:
    # Kernels that a container image brings stay in use through links. The links must not outlive
    # the image, so they go into a temporary folder.
    entries = tuple(wanted.absolute().glob("*")) if os.access(wanted, os.R_OK | os.X_OK) else ()
    lasting = cache_folder() / f"triton-{os.geteuid()}"
    if not entries and _is_private(lasting) and _is_writable(lasting):
        return lasting
    return Path(_temporary(wanted, entries).name)


@cache  # It also keeps the folder, until the process ends.
def _temporary(wanted: Path, entries: tuple[Path, ...]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="gpuaug-triton-")
    for entry in entries:
        Path(folder.name, entry.name).symlink_to(entry)
    log.warning(
        "Cannot write to %s, so every run compiles the kernels that are not there. To keep them, "
        "set TRITON_CACHE_DIR to a folder that can be written.",
        wanted,
    )
    return folder


def _is_private(folder: Path) -> bool:
    """Make the folder, and tell whether it is this user's alone. Triton runs what it holds."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        own, around = folder.lstat(), folder.parent.stat()
    except OSError:
        return False
    replaceable = around.st_mode & _OTHERS_WRITE and not around.st_mode & stat.S_ISVTX
    return own.st_uid == os.geteuid() and not own.st_mode & _OTHERS_WRITE and not replaceable


@cache
def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")  # An empty file fits on a full disk, and within a spent quota.
    except OSError:
        return False
    return True
