"""Whether Triton can run here: its version, its cache, and a compiler for its launchers."""

import os
import re
import shutil
import subprocess
import sysconfig
from functools import cache

from gpuaug.core.system import triton_cache

OLDEST_TRITON = (3, 5)  # That of the oldest torch in pyproject.toml.

_INSTALL_TRITON = "Install a GPU build of torch 2.9 or later, which brings its own Triton"
_INSTALL = (
    "Install gcc and Python's headers (apt-get install gcc python3-dev, or conda install gcc), "
    "or name a compiler in CC"
)


def unfit_triton() -> str | None:
    """Why the kernels cannot even be interpreted, or None. pip sees to none of this."""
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
        triton_cache.make_writable()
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
