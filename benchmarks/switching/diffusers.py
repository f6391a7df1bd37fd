"""The loader of diffusers' train_text_to_image.py, on a folder with a metadata.jsonl.

The script's defaults are a Lanczos resize to 512 and a random crop. The photos are saved with a
shorter side of 768, since people train on images that are no smaller than the crop.
"""

import json
from argparse import Namespace

import torch
from PIL import Image

import gpuaug
from benchmarks import peers
from benchmarks.contenders import Batches
from benchmarks.switching import CPU

BATCH_SIZE = 16
_SIDE = 768
_RESOLUTION = 512


def prepare(options: Namespace) -> None:
    import datasets
    from tokenizers.pre_tokenizers import ByteLevel
    from torchvision import transforms
    from transformers import CLIPTokenizer

    folder = options.folder / "train"
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as metadata:
        for number, sample in enumerate(peers.samples_of(options.paths)):
            photo = peers.photo(sample)
            size = [round(side * _SIDE / min(photo.size)) for side in photo.size]
            photo.resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)
            row = {"file_name": f"{number}.jpg", "text": f"a photo of thing {number} on a table"}
            print(json.dumps(row), file=metadata)
    datasets.disable_progress_bars()
    options.dataset = datasets.load_dataset(
        "imagefolder", data_files={"train": f"{folder}/**"}, cache_dir=str(options.folder / "cache")
    )["train"]

    letters = sorted(ByteLevel.alphabet())
    words = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{each}</w>" for each in letters)]
    vocabulary = {word: number for number, word in enumerate(words)}
    options.tokenizer = CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)
    options.transform = transforms.Compose(
        [
            transforms.Resize(_RESOLUTION, transforms.InterpolationMode.LANCZOS),
            transforms.RandomCrop(_RESOLUTION),
            transforms.Lambda(lambda image: image),
            transforms.ToTensor(),
            transforms.Normalize([0.5], [0.5]),
        ]
    )


def tokens(options: Namespace, captions: list[str]) -> torch.Tensor:
    settings = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    return options.tokenizer(captions, **settings).input_ids


def ours(options: Namespace) -> Batches:
    with gpuaug.Dataset(
        options.dataset,
        options.batch_size,
        transform=options.transform,
        fields="text",
        label=None,
        threads=options.threads,
        device="cpu",
        cache_dir=options.cache,
    ) as data:
        while True:
            for batch in data:
                yield tokens(options, batch.fields["text"])


def theirs(options: Namespace) -> Batches:
    def preprocess(rows: dict) -> dict:
        images = [options.transform(image.convert("RGB")) for image in rows["image"]]
        return {"pixel_values": images, "input_ids": tokens(options, rows["text"])}

    rows = options.dataset.with_transform(preprocess)
    loader = peers.loader(
        rows, options.batch_size, options.threads, CPU, shuffle=True, persistent_workers=True
    )
    while True:
        for batch in loader:
            yield batch["input_ids"]
