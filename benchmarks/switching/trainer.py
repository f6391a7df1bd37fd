"""transformers' run_image_classification.py: an imagefolder dataset with torchvision's steps."""

from argparse import Namespace

import datasets
from torchvision import transforms

import gpuaug
from benchmarks import peers
from benchmarks.contenders import Batches
from benchmarks.switching import CPU

STEPS = transforms.Compose(
    [
        transforms.RandomResizedCrop((224, 224)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.5] * 3),
    ]
)


def prepare(options: Namespace) -> None:
    """Files in class folders, which the script loads with --train_dir."""
    root = options.folder / "train"
    for number, sample in enumerate(peers.samples_of(options.paths)):
        file = root / str(number % 10) / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(sample.get("jpg") or sample["jpeg"])
    datasets.disable_progress_bars()
    options.rows = datasets.load_dataset(
        "imagefolder",
        data_files={"train": f"{root}/**"},
        cache_dir=str(options.folder / "cache"),
        split="train",
    )


def ours(options: Namespace) -> Batches:
    data = gpuaug.Dataset(
        options.rows,
        options.batch_size,
        transform=STEPS,
        output="model",
        device="cpu",
        threads=options.threads,
        cache_dir=options.cache,
    )
    with data:
        while True:
            yield from (batch["pixel_values"] for batch in data)


def _transformed(rows: dict[str, list]) -> dict[str, list]:
    pixels = [STEPS(image.convert("RGB")) for image in rows["image"]]
    return {"pixel_values": pixels, "labels": rows["label"]}


def theirs(options: Namespace) -> Batches:
    rows = options.rows.with_transform(_transformed)
    loader = peers.loader(
        rows, options.batch_size, options.threads, CPU, shuffle=True, persistent_workers=True
    )
    while True:
        yield from (batch["pixel_values"] for batch in loader)
