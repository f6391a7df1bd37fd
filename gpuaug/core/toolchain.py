"""Whether Triton can build the C modules that it launches kernels through."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache

_INSTALL = (
    "Install gcc and Python's headers (apt-get install gcc python3-dev, or conda install gcc), "
    "or name a compiler in CC"
)


def lack() -> str | None:
    """What is missing and how to get it, or None if nothing is."""
    import triton

    if triton.knobs.runtime.interpret or triton.knobs.build.impl:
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
