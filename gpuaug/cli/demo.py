"""Stream synthetic shards, print the throughput, and write a picture of a batch."""

import argparse

import gpuaug
from gpuaug.cli import bench, preview
from gpuaug.cli import options as shared


def configure(parser: argparse.ArgumentParser) -> None:
    preview.add_output(parser, "gpuaug-demo.png")
    parser.add_argument("--samples", type=shared.positive, default=256, help="(default: 256)")
    bench.add_timing(parser, seconds=3)
    shared.add_loader(parser)
    # The options of `bench` and `preview` that the demo does not offer.
    parser.set_defaults(image=None, label="cls", on_error="raise", count=8, recipe=None)
    parser.set_defaults(split=None, encoding=None, layout=None, root=None, caption=None)
    parser.set_defaults(value_range=None, background=None, drop_extras=False)


def run(options: argparse.Namespace) -> None:
    options.shards = gpuaug.synthetic_shards(samples=options.samples)
    print(f"Data        {options.samples:,} synthetic photos in {options.shards[0].parent}")
    bench.measure(options)
    preview.run(options)
