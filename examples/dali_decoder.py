"""DALI reads and decodes the shards, and gpuaug.Augment transforms its images without a copy.

    pip install '.[dali]'
    python examples/dali_decoder.py [SHARD ...] [--device cpu]

With a GPU, DALI decodes there, and the resize kernel reads DALI's buffers.
"""

import argparse
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def

import gpuaug


def decoder(shards: list[str], batch_size: int, device: torch.device) -> Any:
    """A pipeline of whole RGB images of different sizes, and of the text of their labels."""
    gpu = device.type == "cuda"
    device_id = (device.index or 0) if gpu else None

    @pipeline_def(batch_size=batch_size, num_threads=2, device_id=device_id)
    def graph() -> Any:
        jpegs, labels = fn.readers.webdataset(
            paths=shards,
            ext=["jpg;jpeg", "cls"],
            missing_component_behavior="error",
            random_shuffle=True,
            seed=0,
        )
        return fn.decoders.image(jpegs, device="mixed" if gpu else "cpu"), labels

    return graph()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="*", help="tars with .jpg and .cls (default: synthetic)")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5)
    usual = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=torch.device, default=usual)
    options = parser.parse_args()

    shards = options.shards or [str(path) for path in gpuaug.synthetic_shards()]
    pipeline = decoder(shards, options.batch_size, options.device)
    augment = gpuaug.Augment(
        [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    )
    for step in range(options.steps):
        photos, texts = pipeline.run()
        images = augment(photos, seed=step)
        labels = torch.tensor([int(texts.at(i).tobytes()) for i in range(len(texts))])
        print(f"step {step}: {list(images.shape)} on {images.device}, labels {labels[:4].tolist()}")


if __name__ == "__main__":
    main()
