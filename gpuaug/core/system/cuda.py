"""Every call into torch.cuda. On other devices, each function does the plain equivalent.

Only the consumer's thread uses a device: a CUDA call from another could break a graph capture.
Pinning, changing streams and waiting for events all make a context on the current device. That is
GPU 0 in a rank that never called `set_device`, so they happen within `current`.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch

MAX_LEAD = 8  # Batches. See Pace.


class _Held(NamedTuple):
    borrowed: Any
    until: Any  # An event.


_held: list[_Held] = []
_holding = threading.Lock()


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def current_gpu() -> int:
    return torch.cuda.current_device()


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if _is_gpu(device) else str(device)


def has_context(gpu: int) -> bool:
    """Whether this process has used that GPU. Asking makes no context. torch has no public name."""
    return bool(torch._C._cuda_hasPrimaryContext(gpu))  # type: ignore[attr-defined]


def free_bytes(device: torch.device) -> int:
    """The GPU memory that neither torch's cache nor another process holds."""
    return torch.cuda.mem_get_info(device)[0]


def synchronize(device: torch.device) -> None:
    """Wait for the device, to time it. The loader itself never calls this."""
    if _is_gpu(device):
        torch.cuda.synchronize(device)


def current(device: torch.device) -> AbstractContextManager[Any]:
    """Make a device current. Triton launches on the current device, wherever its tensors are."""
    return torch.cuda.device(device) if _is_gpu(device) else nullcontext()


def host_empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Host memory that `device` can copy from asynchronously: pinned, if that is a GPU."""
    with current(device):
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=_is_gpu(device))


def send(host: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor that is not written again, on the current stream and without waiting."""
    if not _is_gpu(device):
        return host.to(device)
    with current(device):
        return host.pin_memory().to(device, non_blocking=True)


def fetch(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the host. It holds the values once the current stream has got this far."""
    host = host_empty(tuple(tensor.shape), tensor.dtype, tensor.device)
    return host.copy_(tensor, non_blocking=True)


# Called with the device's buffer, on the side stream and after the copy. It returns the tensors
# that it has made for the stream that claims the upload.
AfterUpload = Callable[[torch.Tensor], Sequence[torch.Tensor]]


class Upload(NamedTuple):
    """A copy that may still be under way."""

    buffer: torch.Tensor
    made: Sequence[torch.Tensor]
    event: Any

    def claim(self) -> torch.Tensor:
        """The device's copy, safe to use on the current stream. The host does not wait."""
        if self.event is not None:
            stream = torch.cuda.current_stream(self.buffer.device)
            stream.wait_event(self.event)
            # The tensors belong to the side stream, which would reuse them once they are freed.
            for tensor in self.buffer, *self.made:
                tensor.record_stream(stream)
        return self.buffer


class Uploader:
    """Copies host buffers to a device on a side stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # The host waits for this stream's kernels, so they must not queue behind a training step's.
        self._stream = _new(torch.cuda.Stream, device, priority=-1) if _is_gpu(device) else None

    def upload(self, host: torch.Tensor, spare: int = 0, then: AfterUpload | None = None) -> Upload:
        """Start a copy. The device's buffer is longer by `spare`, for kernels to write into."""
        event = None
        aside = nullcontext() if self._stream is None else torch.cuda.stream(self._stream)
        with current(self.device), aside:
            buffer = torch.empty((len(host) + spare,), dtype=host.dtype, device=self.device)
            buffer[: len(host)].copy_(host, non_blocking=True)
            made = then(buffer) if then else ()
            if self._stream is not None:
                # A blocking event lets a waiting host sleep, and leaves its core to the decoders.
                event = _new(torch.cuda.Event, blocking=True)
                event.record(self._stream)
        return Upload(buffer, made, event)


class Pace:
    """Keeps the host at most MAX_LEAD batches ahead of the current stream.

    A loop of few launches, as with CUDA graphs, could otherwise queue hundreds of steps, each of
    which holds its upload. This wait never idles the GPU, which still has those steps to run.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._events: deque[Any] = deque()

    def step(self) -> None:
        if _is_gpu(self._device):
            self._events.append(_new(torch.cuda.Event, blocking=True))
            self._events[-1].record(torch.cuda.current_stream(self._device))
            if len(self._events) > MAX_LEAD:
                wait(self._events.popleft(), self._device)


def hold(borrowed: Any, device: torch.device) -> None:
    """Keep another library's memory alive until the work queued so far on `device` is done.

    Its allocator knows nothing of torch's streams, and would reuse it at once. This also frees
    what earlier calls hold, if their work is done.
    """
    if _is_gpu(device):
        event = _new(torch.cuda.Event, blocking=True)
        event.record(torch.cuda.current_stream(device))
        with _holding, current(device):
            _held[:] = [held for held in _held if not held.until.query()]
            _held.append(_Held(borrowed, event))


def wait(event: Any, device: torch.device) -> None:
    """Block the host until the work before an event is done."""
    if event is not None:
        with current(device):
            event.synchronize()


def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def _new(kind: Any, *args: Any, **kwargs: Any) -> Any:
    """Make a stream or an event. torch's constructors have no type annotations."""
    return kind(*args, **kwargs)
