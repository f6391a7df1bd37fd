"""Compiles a native function on its first call, once for all the processes that share a cache.

numba's own cache ignores a folder that it cannot write, lets every process compile at once, and
misses edits to other files. Its settings for changing that hold for the whole process. So each of
gpuaug's dispatchers gets a cache of its own instead. That takes three private names, all used
here: `Dispatcher._cache`, and `_reduce` and `_rebuild` of `CompileResult`.
"""

import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from gpuaug.core.native.code_store import CodeStore, sources_digest

# Those of numba's settings that change the code.
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")

log = logging.getLogger("gpuaug")

FUNCTIONS: list["NativeFunction"] = []  # Of all the modules that are imported.

# A child that is forked while another thread compiles would find numba's lock held for ever. So a
# fork waits until that function is done.
_busy = threading.RLock()
os.register_at_fork(
    before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release
)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """numba.njit, with the result kept on disk."""
    dispatcher = numba.njit(**options)(function)
    # Source alone does not decide a closure's code, and a script's source may not be readable.
    can_be_kept = not function.__closure__ and sources_digest(function.__module__) is not None
    if can_be_kept and dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
        native_function = NativeFunction(dispatcher)
        dispatcher._cache = native_function
        dispatcher.compile = native_function.compile
        FUNCTIONS.append(native_function)
    return dispatcher


def processor() -> str:
    """The model that code is compiled for. NUMBA_CPU_NAME chooses another than this machine's."""
    return str(numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name())


class NativeFunction(NullCache):  # type: ignore[misc]
    """The cache of one dispatcher. numba calls `load_overload`, and `save_overload` on a miss."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self._load_or_compile = dispatcher.compile
        self._store = CodeStore(dispatcher.py_func.__module__, dispatcher.py_func.__qualname__)

    def files(self) -> list[Path | None]:
        """Where each variant that this process has used is kept. None for one that is not."""
        return [self._store.find(self._variant(each)) for each in self.dispatcher.signatures]

    def compile(self, signature: Any) -> Any:
        # The file's lock comes last. Its holder then waits only for the functions that this one
        # calls, so no two threads or processes wait for each other.
        with _busy, global_compiler_lock:
            arguments, _ = sigutils.normalize_signature(signature)
            is_loaded = tuple(arguments) in self.dispatcher.overloads
            if is_loaded or self._store.find(self._variant(signature)):
                return self._load_or_compile(signature)
            _note_compiling()
            with self._store.turn(self._variant(signature)):
                return self._load_or_compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()  # It starts numba's runtime, which the code links to.
        code = self._store.read(self._variant(signature))
        return CompileResult._rebuild(context, *pickle.loads(code)) if code else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses within this process.
            return
        code = serialize.dumps(compiled._reduce())
        try:
            self._store.write(self._variant(signature), code)
        except OSError as error:
            _note_not_kept(error.strerror or str(error))

    def _variant(self, signature: Any) -> str:
        """All that the code depends on, beside its source."""
        arguments, _ = sigutils.normalize_signature(signature)
        types = [_describe(argument) for argument in arguments]
        python = sys.implementation.cache_tag, sys.abiflags
        versions = numba.__version__, llvmlite.__version__, np.__version__
        settings = [getattr(numba.config, name, None) for name in _SETTINGS]
        cpu = self.dispatcher.targetctx.codegen().magic_tuple()
        return ascii([types, python, versions, settings, cpu])


def _describe(kind: Any) -> object:
    """Describe a type in full. numba's name for a named tuple lacks its module and field order."""
    if not isinstance(kind, numba.types.BaseTuple):
        return str(kind)
    members = [_describe(member) for member in kind]
    if isinstance(kind, numba.types.BaseNamedTuple):
        return kind.instance_class.__module__, kind.instance_class.__name__, kind.fields, members
    return members


@cache
def _note_compiling() -> None:
    log.warning(
        "gpuaug is compiling its native code for this processor, which takes up to a minute. "
        "Later runs load it. `gpuaug warmup` does this ahead of time."
    )


@cache
def _note_not_kept(reason: str) -> None:
    log.warning(
        "gpuaug's compiled code is not kept (%s), so every run compiles it anew. "
        "Set GPUAUG_CACHE_DIR to a folder that can be written.",
        reason,
    )
