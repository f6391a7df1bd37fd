"""Machine code is compiled once and used again, but never once its source has changed."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from gpuaug.core.native import code_store
from tests.support.paths import ROOT

FILES = {
    "__init__.py": "",
    "far/__init__.py": "",
    "far/away/__init__.py": "",
    "far/away/constants.py": "OFFSET = 100\n",
    "far/unrelated.py": "VALUE = 1\n",
    "far/helpers.py": """
from gpuaug.core.native.decorators import helper
try:
    if True:
        from .away.constants import OFFSET
except ImportError:
    from .absent import OFFSET

@helper
def shifted(x):
    return x + OFFSET
""",
    "near/__init__.py": "",
    "near/loop.py": """
from gpuaug.core.native.decorators import native
from toy.far import helpers

@native
def run(x):
    return 2 * helpers.shifted(x)

@native
def first(pair):
    return pair.a
""",
}
# gpuaug's own __init__ is left out, because importing torch would take most of the time.
START = f"""
import errno, os, sys, threading, time, types
from importlib.util import module_from_spec, spec_from_file_location
sys.modules["gpuaug"] = module_from_spec(
    spec_from_file_location("gpuaug", {str(ROOT / "gpuaug" / "__init__.py")!r})
)
from toy.near.loop import first, run
"""
RUN = "print(run(1), len(run.stats.cache_misses))"
# Permissions would not stop root.
READ_ONLY = """
def refuse(*args, **kwargs):
    raise OSError(errno.EROFS, "Read-only file system")
import tempfile
tempfile.TemporaryFile = refuse
"""
# It takes its turn, says so, and compiles only when its input ends.
HOLD = """
import numba.core.event
class Pause(numba.core.event.Listener):
    def on_start(self, event):
        if event.data["dispatcher"] is run:
            holding()
    def on_end(self, event):
        pass
def holding():
    print("holding", flush=True)
    sys.stdin.read()
numba.core.event.register("numba:compile", Pause())
"""
NOTICE = "gpuaug is compiling"


class Outcome(NamedTuple):
    result: int
    compiles: int
    log: str


class Toy:
    """A package with native code, and processes that use it."""

    def __init__(self, root):
        self.root = root
        self.path = root / "site"
        self.cache = root / "cache"
        self.processes = []
        for name, text in FILES.items():
            (self.package / name).parent.mkdir(parents=True, exist_ok=True)
            (self.package / name).write_text(text)

    @property
    def package(self):
        return self.path / "toy"

    def start(self, script=RUN, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        environment |= {"PYTHONPATH": str(self.path), "GPUAUG_CACHE_DIR": str(self.cache)}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-B", "-c", START + script]
        process = subprocess.Popen(command, env=environment | variables, text=True, **pipes)
        self.processes.append(process)
        return process

    def run(self, script=RUN, **variables):
        return outcome(self.start(script, **variables))

    def holder(self, script=RUN):
        process = self.start(HOLD + script)
        assert process.stdout.readline() == "holding\n"
        return process

    def waiter(self):
        process = self.start()
        assert NOTICE in process.stderr.readline()
        return process

    def edit(self, name, old, new):
        path = self.package / name
        path.write_text(path.read_text().replace(old, new))

    def code_files(self):
        return sorted(self.root.rglob("*.code"))


def outcome(process):
    output, log = process.communicate(timeout=30)  # Less than a waiter's patience.
    assert process.returncode == 0, log
    result, compiles = map(int, output.split())
    return Outcome(result, compiles, log)


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    yield toy
    for process in toy.processes:
        process.kill()
        process.wait()


def test_an_edit_to_a_helper_or_a_constant_in_another_folder_recompiles(toy):
    assert toy.run()[:2] == (202, 1)
    toy.edit("far/unrelated.py", "1", "2")
    assert toy.run()[:2] == (202, 0)
    toy.edit("far/helpers.py", "x + OFFSET", "x - OFFSET")
    assert toy.run()[:2] == (-198, 1)
    toy.edit("far/away/constants.py", "100", "200")
    assert toy.run()[:2] == (-398, 1)


def test_a_step_in_another_package_is_recompiled_when_gpuaugs_helpers_change(monkeypatch):
    digest, source = code_store.sources_digest.__wrapped__, code_store._source
    before = digest("tests.toys.corner")

    def edited(module):
        found = source(module)
        changed = module == "gpuaug.transforms.geometric.viewports"
        return found._replace(text=found.text + b"\n") if changed else found

    monkeypatch.setattr(code_store, "_source", edited)
    assert digest("tests.toys.corner") != before


def test_the_order_of_an_arguments_fields_is_part_of_the_key(toy):
    script = "import collections; Pair = collections.namedtuple('Pair', {!r})\n"
    script += "print(first(Pair(1, 2)), len(first.stats.cache_misses))"
    assert toy.run(script.format("a b"))[:2] == (1, 1)
    assert toy.run(script.format("b a"))[:2] == (2, 1)


def test_compiling_is_logged_once_and_a_moved_read_only_copy_loads_in_silence(toy):
    script = "run(1.0)\n" + RUN
    assert toy.run(script).log.count(NOTICE) == 1
    toy.path = shutil.copytree(toy.path, toy.root / "moved", copy_function=shutil.copyfile)
    assert toy.run(READ_ONLY + script) == (202, 0, "")


def test_other_processors_and_bounds_checks_have_code_of_their_own(toy):
    for variables in {}, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_BOUNDSCHECK": "1"}:
        assert toy.run(**variables)[:2] == (202, 1)
    assert len(toy.code_files()) == 3


def test_a_zipped_package_keeps_its_code_in_the_cache(toy):
    toy.path = Path(shutil.make_archive(toy.root / "zipped", "zip", toy.path))
    assert toy.run()[:2] == (202, 1)
    (file,) = toy.code_files()
    assert toy.cache in file.parents
    assert toy.run(READ_ONLY + RUN) == (202, 0, "")


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away")
def test_another_users_code_in_a_shared_cache_is_not_run(toy):
    (toy.package / "__pycache__").touch()  # No folder can be made there.
    toy.run()
    os.chown(toy.code_files()[0], 12345, -1)
    assert toy.run()[:2] == (202, 1)


def test_with_nothing_writable_it_runs_and_says_so(toy):
    result, compiles, log = toy.run(READ_ONLY + "run(1.0)\n" + RUN)
    assert (result, compiles, toy.code_files()) == (202, 2, [])
    assert log.count("Set GPUAUG_CACHE_DIR") == 1


def test_damaged_code_is_replaced_and_only_old_stale_code_is_deleted(toy):
    toy.run()
    (current,) = toy.code_files()
    current.write_bytes(current.read_bytes()[:-100])
    old = current.with_name("toy.near.loop-000000000000-run-0.code")
    of_a_lost_module = current.with_name("toy.lost-000000000000-run-0.code")
    recent = current.with_name("toy.near.loop-111111111111-run-0.code")
    other_variant = current.with_suffix(".other.code")
    recent.touch()
    for path in old, of_a_lost_module, other_variant:
        path.touch()
        os.utime(path, (0, 0))
    assert toy.run()[:2] == (202, 1)
    assert set(toy.code_files()) == {current, recent, other_variant}
    assert toy.run() == (202, 0, "")


def test_others_wait_for_the_process_that_compiles_and_can_be_interrupted(toy):
    holder = toy.holder()
    patient = toy.waiter()
    interrupted = toy.waiter()
    time.sleep(0.1)
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(30) == -signal.SIGINT
    assert outcome(holder)[:2] == (202, 1)
    assert outcome(patient)[:2] == (202, 0)


def test_a_killed_holder_blocks_nobody_even_if_its_child_lives_on(toy):
    forks = """
def holding():
    if os.fork() == 0:
        print("holding", flush=True)
    sys.stdin.read()
    os._exit(0)
"""
    holder = toy.holder(forks + RUN)
    waiter = toy.waiter()
    holder.kill()
    assert outcome(waiter)[:2] == (202, 1)
    holder.stdin.close()  # That ends the child.


def test_a_stuck_holder_is_waited_for_only_so_long(toy):
    toy.holder()
    impatient = "from gpuaug.core.native import code_store; code_store._PATIENCE_SECONDS = 0.1\n"
    assert toy.run(impatient + RUN)[:2] == (202, 1)


def test_a_file_system_without_locks_still_keeps_the_code(toy):
    no_locks = """
def refuse(*args):
    raise OSError(errno.ENOLCK, "No locks available")
import fcntl
fcntl.flock = refuse
"""
    assert toy.run(no_locks + RUN)[:2] == (202, 1)
    assert len(toy.code_files()) == 1


def test_a_child_that_is_forked_while_a_thread_compiles_can_compile(toy):
    script = """
began = threading.Event()
def holding():
    began.set()
threading.Thread(target=run, args=[1]).start()
began.wait()
if os.fork() == 0:
    import signal
    signal.alarm(20)
    print(int(run(1.0)), len(run.stats.cache_misses), flush=True)
    os._exit(0)
os.wait()
"""
    assert toy.run(HOLD + script)[:2] == (202, 2)
