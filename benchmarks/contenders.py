"""The loaders that are compared. Each is an endless stream of batches that have a len()."""

import io
import math
import shutil
import tempfile
from collections.abc import Generator, Sequence
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from PIL import Image

import gpuaug
from benchmarks import peers
from gpuaug.backends.base import Canvas
from gpuaug.backends.gpu.backend import StagedCanvas, TritonBackend
from gpuaug.backends.gpu.slots import Slot
from gpuaug.backends.output import Output
from gpuaug.core.system import cuda
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.pipeline.rendering import outputs_of

SIZE = 224
MEAN = gpuaug.Normalize().mean
STD = gpuaug.Normalize().std

Batches = Generator[Any, None, None]


class HostStage(gpuaug.Dataset):
    """All that the host does for the Triton backend. The upload and the kernels are left out."""

    def __init__(self, *arguments: Any, decode_on: str = "host", **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        settings = self._wiring.settings
        vars(settings.placement)["decode_choice"] = DecodeChoice(decode_on == "device")
        rendering, plan = settings.rendering, settings.plan
        outputs = outputs_of(
            plan,
            plan.sizes if plan.sizes and not rendering.layout else [None] * len(plan.views),
            dtype=rendering.dtype,
            memory_format=rendering.memory_format,
            device=Staging.device,
            layout=rendering.layout,
        )
        slots = settings.placement.prefetch + 1
        self._wiring.images._backend = Staging(outputs, slots, rendering.slot_bytes)


class Staging(TritonBackend):
    """It is its own slots' uploader, which copies nothing."""

    device = torch.device("cpu")

    def __init__(self, outputs: Sequence[Output], slots: int, slot_bytes: int) -> None:
        super().__init__(outputs, slots, slot_bytes)
        self._ring = cycle([Slot(self) for _ in range(slots)])

    def upload(self, host: torch.Tensor, spare: int, then: cuda.AfterUpload | None) -> cuda.Upload:
        """Without its kernels the search doubts no photo, and the host reads that verdict."""
        if then:
            with mock.patch("gpuaug.kernels.jpeg.search", lambda *_, **__: (None, None)):
                then(host)
        return cuda.Upload(host, (), None)

    def canvas(self, *arguments: Any, **options: Any) -> Canvas:
        canvas = super().canvas(*arguments, **options)
        canvas.__class__ = _Undrawn
        return canvas


class _Undrawn(StagedCanvas):
    def _launch(self, chunk: Any) -> None:
        views = [chunk.upload.buffer]
        self._pass = SimpleNamespace(finish=lambda: views, pixel_masks=views)


def ours(
    shards: Any,
    batch_size: int,
    threads: int,
    device: torch.device,
    host_stage: bool = False,
    first_epoch: bool = False,
    chosen: list[str] | None = None,
    **settings: Any,
) -> Batches:
    """With `first_epoch`, every epoch starts without seek indexes, which the host then builds.

    `chosen` gains where JPEGs were being decoded when the stream was closed.
    """
    transform = [gpuaug.RandomResizedCrop(SIZE), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    settings |= {"transform": transform, "threads": threads, "device": device, "drop_last": True}
    if not first_epoch:  # One unbroken stream, as the peers are.
        settings["steps_per_epoch"] = math.inf
    kind = HostStage if host_stage else gpuaug.Dataset
    with (
        tempfile.TemporaryDirectory() as cache,
        kind(shards, batch_size, cache_dir=cache, **settings) as data,
    ):
        try:
            while True:
                if first_epoch:
                    shutil.rmtree(Path(cache, "seek"), ignore_errors=True)
                for batch in data:
                    yield batch.labels
        finally:
            if chosen is not None:
                chosen.append(data.decode_on)


def dali(
    shards: list[str], batch_size: int, threads: int, device: torch.device, host_stage: bool = False
) -> Batches:
    """With a GPU, DALI decodes there ("mixed"), as its users would have it."""
    from nvidia.dali import fn, pipeline_def, types

    gpu = device.type == "cuda" and not host_stage

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=device.index, seed=0)
    def graph() -> Any:
        jpegs, labels = fn.readers.webdataset(
            paths=shards, ext=["jpg;jpeg", "cls"], random_shuffle=True, initial_fill=256
        )
        crops = fn.decoders.image_random_crop(
            jpegs,
            device="mixed" if gpu else "cpu",
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
            num_attempts=10,
        )
        if host_stage:
            return crops, labels
        resized = fn.resize(crops, size=[SIZE, SIZE], interp_type=types.INTERP_LINEAR)
        images = fn.crop_mirror_normalize(
            resized,
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
            output_layout="CHW",
        )
        return images, labels

    pipeline = graph()
    pipeline.build()
    while True:
        # DALI's own tensors: it is not charged for a copy into torch.
        yield pipeline.run()[0]


def webdataset(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    from torchvision import transforms

    transform = transforms.Compose(
        [
            lambda data: Image.open(io.BytesIO(data)).convert("RGB"),
            transforms.RandomResizedCrop(SIZE),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    loader = peers.loader(_shuffled(shards).map_tuple(transform, int), batch_size, threads, device)
    for images, _ in loader:
        yield images.to(device, non_blocking=True)


def torchvision(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    """Workers only read. `decode_jpeg` takes a whole batch on the device, with nvJPEG on a GPU."""
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    # Given a batch, v2 would draw one crop and one flip for all of it.
    each = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])
    normalize = v2.Normalize(MEAN, STD, inplace=True)
    whole = v2.Compose([v2.ToDtype(torch.float32, scale=True), normalize])
    loader = torch.utils.data.DataLoader(
        _shuffled(shards).map_tuple(for_nvjpeg, int),
        batch_size,
        num_workers=readers(threads),
        collate_fn=_joined,
        multiprocessing_context="fork",
    )
    for data, sizes, _ in loader:
        photos = decode_jpeg(list(data.split(sizes)), ImageReadMode.RGB, device)
        yield whole(torch.stack([each(photo) for photo in photos]))


def readers(threads: int) -> int:
    """Workers for a loader whose main thread does all but the reading. More would only wait."""
    return min(threads, 4)


def for_nvjpeg(data: bytes) -> bytes:
    """One CMYK file, or one PNG named .jpg, would fail its whole batch. ImageNet has both."""
    image = Image.open(io.BytesIO(data))
    if image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB"):
        return data
    file = io.BytesIO()
    image.convert("RGB").save(file, "JPEG", quality=95)
    return file.getvalue()


def _joined(samples: list[tuple[bytes, int]]) -> tuple[torch.Tensor, list[int], torch.Tensor]:
    """The files end to end, since each tensor from a worker costs a piece of shared memory."""
    files, labels = zip(*samples, strict=True)
    data = torch.frombuffer(bytearray().join(files), dtype=torch.uint8)
    return data, [len(file) for file in files], torch.tensor(labels)


def _shuffled(shards: list[str]) -> Any:
    """Endless pairs of a JPEG's bytes and a label's."""
    import webdataset as wds

    # Every worker cycles through all shards, so none idles when they do not divide evenly.
    samples = wds.WebDataset(shards, shardshuffle=len(shards), workersplitter=None).repeat()
    return samples.shuffle(256).to_tuple("jpg;jpeg", "cls")
