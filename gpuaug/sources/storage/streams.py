"""Copies the output of a `pipe:` command, or standard input, into a file."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

from gpuaug.core.errors import Error
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.cache import PartialFile
from gpuaug.sources.storage.network import Network

_CHUNK = 1 << 20
_POLL_SECONDS = 0.05  # Between looks at whether the Dataset was closed.


def copy_stdin(out: PartialFile, network: Network) -> None:
    """Copy standard input. There is no timeout, since it cannot be read a second time."""
    _drain(sys.stdin.fileno(), out, network, float("inf"))


def copy_command(name: str, out: PartialFile, network: Network) -> None:
    """Copy a command's output. If it stalls or breaks off, it runs again from the start."""
    failures = 0
    while problem := _run(name, out, network):
        failures += 1
        until = time.monotonic() + network.pause(name, failures, problem)
        while time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
            network.check()
        out.truncate(0)


def _run(name: str, out: PartialFile, network: Network) -> str | None:
    """Run the command once. Returns what went wrong, if that is worth another try."""
    with subprocess.Popen(
        name.removeprefix(urls.PIPE),
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,  # So that all of a pipeline can be ended.
    ) as process:
        assert process.stdout
        try:
            drained = _drain(process.stdout.fileno(), out, network, network.timeout)
            deadline = time.monotonic() + network.timeout
            while drained and process.poll() is None and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 10)
                network.check()
        finally:
            if (status := process.poll()) is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status is None or not drained:
        return f"no output for {network.timeout:g} s"
    if status and not out.tell():
        raise Error(f"{urls.shown(name)}: the command failed with status {status}. Check it.")
    return f"the command failed with status {status}" if status else None


def _drain(source: int, out: PartialFile, network: Network, timeout: float) -> bool:
    """Copy a descriptor to its end. Returns False if it stalls."""
    waiting = select.poll()
    deadline = time.monotonic() + timeout
    waiting.register(source, select.POLLIN)
    while time.monotonic() < deadline:
        network.check()
        if waiting.poll(1000 * _POLL_SECONDS):
            if not (chunk := os.read(source, _CHUNK)):
                return True
            out.write(chunk)
            deadline = time.monotonic() + timeout
    return False
