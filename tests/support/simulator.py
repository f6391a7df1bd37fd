"""A GPU whose work finishes as late as CUDA allows, made of CPU tensors and the interpreter.

A stream is a queue that moves only as far as an event that someone waits for. So a missing wait
reads a buffer that has not arrived, a slot that is reused too early is copied with its next
contents, and a buffer freed without `record_stream` is overwritten before its kernel runs.
"""

import threading
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gpuaug.kernels import (
    blockwise,
    jpeg,
    jpeg_seek,
    jpeg_tables,
    multiblock,
    random_patch,
    recolour,
    resize,
    tube,
)

_READS = {"item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__", "__index__"}


class Stream:
    def __init__(self):
        self.queue = deque()
        self.done = 0

    def run(self, until=None):
        while self.queue and (until is None or self.done < until):
            self.done += 1
            with torch._C.DisableTorchFunction():
                self.queue.popleft()()

    def wait_event(self, event):
        self.queue.append(event.complete)


class Event:
    def record(self, stream):
        self.stream = stream
        self.after = stream.done + len(stream.queue)

    def complete(self):
        self.stream.run(self.after)

    synchronize = complete


def _alias(tensor):
    """The same memory, without keeping the tensor from being freed."""
    alias = torch.zeros(0, dtype=tensor.dtype)
    storage = tensor.untyped_storage()
    return alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _array(tensor):
    """What is done to an array does not pass through the simulator again."""
    return _alias(tensor).numpy()


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class _Grids:
    def __init__(self, kernel, wrap):
        self._kernel = kernel
        self._wrap = wrap

    def __getitem__(self, grid):
        return self._wrap(self._kernel[grid])


class SimulatedGpu(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.compute = self.current = Stream()
        self.uploads = []  # The bytes of each copy on a side stream.
        self.pinned = {}  # Storages by address, which keeps the addresses unique.
        self.launches = 0
        self.side_launches = 0
        self.free_bytes = 40 << 30
        self.threads = set()
        self._on_device = {}
        self._recorded = set()
        fakes = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "device": lambda device: nullcontext(),
            "Stream": lambda device, priority: Stream(),
            "mem_get_info": lambda device: (self.free_bytes, 80 << 30),
            "Event": lambda blocking: Event(),
            "stream": self._using,
            "current_stream": lambda device: self.current,
            "synchronize": None,
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(torch.cuda, name, self._noting_thread(fake))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *args: self._record(*args))
        monkeypatch.setattr(resize, "resize", self._queued(resize.resize))
        monkeypatch.setattr(jpeg, "decode", self._queued(jpeg.decode, beside=True))
        monkeypatch.setattr(jpeg, "search", self._noting_thread(partial(self._search, jpeg.search)))
        monkeypatch.setattr(recolour, "_recolour", _Grids(recolour._recolour, self._queued))
        # Its intermediate images go where `out` is, which only this object knows to be the GPU.
        beside_out = SimpleNamespace(
            float32=torch.float32,
            uint8=torch.uint8,
            empty=lambda shape, dtype, device: self._allocate(shape, dtype),
        )
        monkeypatch.setattr(recolour, "torch", beside_out)
        for module in multiblock, random_patch, tube, blockwise:
            name = module.__name__.rpartition(".")[2]
            monkeypatch.setattr(module, name, self._queued(getattr(module, name)))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__name__
        if name == "empty" and str(kwargs.get("device")).startswith("cuda"):
            return self._allocate(*args, dtype=kwargs["dtype"])
        if name == "empty" and kwargs.pop("pin_memory", False):
            return self._pin(func(*args, **kwargs))
        if name == "pin_memory":
            return args[0] if _address(args[0]) in self.pinned else self._pin(args[0].clone())
        if name == "to" and str(args[-1]).startswith("cuda"):
            return self._copy(self._allocate(args[0].shape, args[0].dtype), args[0], **kwargs)
        if args and isinstance(args[0], torch.Tensor) and name != "__get__":
            on_device = _address(args[0]) in self._on_device
            assert not (on_device and name in _READS), f"{name}() waits for the GPU"
            if name == "copy_" and (on_device or _address(args[1]) in self._on_device):
                return self._copy(*args, **kwargs)
            if on_device and name == "clone":
                return self._copy(self._allocate(args[0].shape, args[0].dtype), args[0])
        return func(*args, **kwargs)

    def _record(self, tensor, stream):
        assert stream is self.compute
        self._recorded.add(_address(tensor))

    def _pin(self, tensor):
        self.pinned[_address(tensor)] = tensor.untyped_storage()
        return tensor

    def _allocate(self, shape, dtype):
        tensor = torch.zeros(shape, dtype=dtype)
        self._on_device[_address(tensor)] = tensor.untyped_storage()
        if self.current is not self.compute:
            weakref.finalize(tensor, self._free, _array(tensor), _address(tensor), self.current)
        return tensor

    def _free(self, memory, address, owner):
        if address not in self._recorded:
            owner.queue.append(partial(memory.fill, 0))

    def _copy(self, target, source, non_blocking=False):
        if _address(source) not in self._on_device:
            assert non_blocking and _address(source) in self.pinned, "the host waits for this copy"
            if self.current is not self.compute:
                self.uploads.append(source.nbytes)
        if _address(target) not in self._on_device:
            assert non_blocking, "the host waits for this copy"
            _array(target).fill(0)  # Until it arrives.
        self.current.queue.append(partial(np.copyto, _array(target), _array(source)))
        return target

    def _search(self, search, payloads, photos, pieces):
        """All three launches count as one."""
        with torch._C.DisableTorchFunction():
            lookups = self._allocate((len(photos), 4, jpeg_tables.ENTRIES.value), torch.uint16)
            points = self._allocate((pieces, jpeg_seek.POINT_FIELDS.value), torch.int32)
        given = _alias(payloads), _alias(photos)
        results = _alias(lookups), _alias(points)

        def run():
            for result, found in zip(results, search(*given, pieces=pieces), strict=True):
                result.copy_(found)

        assert self.current is not self.compute
        self.side_launches += 1
        self.current.queue.append(run)
        return lookups, points

    def _queued(self, launcher, beside=False):
        """A launcher that may also run `beside` the compute stream does so in the self-test."""

        def launch(*arguments, **settings):
            tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
            assert beside or self.current is self.compute
            assert all(_address(tensor) in self._on_device for tensor in tensors)
            aliases = [_alias(v) if isinstance(v, torch.Tensor) else v for v in arguments]
            self.launches += 1
            self.current.queue.append(lambda: launcher(*aliases, **settings))

        return self._noting_thread(launch)

    def _noting_thread(self, function):
        def noted(*args, **kwargs):
            self.threads.add(threading.current_thread())
            return function(*args, **kwargs)

        return noted

    @contextmanager
    def _using(self, stream):
        before = self.current
        self.current = stream
        try:
            yield
        finally:
            self.current = before
