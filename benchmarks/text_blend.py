"""Compare cookers and packing with Megatron-Energon's, on the same blend of texts and cores.

    python -m benchmarks.text_blend [--threads 2]

Energon prepares two datasets, and both loaders open the same metadataset. Both run this file's
functions: a cooker for each dataset, which gives bytes as tokens, then group, merge and collate.
Energon is tuned for speed: no shuffle buffer, no watchdog and no forced garbage collection. It runs
with a worker for each thread, and with none. gpuaug shuffles as by default.
"""

import argparse
import contextlib
import dataclasses
import io
import math
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from megatron import energon
from webdataset import TarWriter

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches
from gpuaug.core.system import machine

SHARDS, SHARD_SAMPLES = 8, 2000  # Of each dataset.
BATCH_SIZE, BUFFER, ROW_TOKENS = 32, 256, 4096
METADATASET = """
__module__: megatron.energon
__class__: MetadatasetV2
splits:
  train:
    blend:
      - {path: articles, weight: 2, subflavors: {kind: articles}}
      - {path: dialogues, weight: 1, subflavors: {kind: dialogues}}
"""


def cook_article(sample: Any, loops: int) -> np.ndarray:
    return tokenize(sample["txt"], loops)


def cook_dialogue(sample: Any, loops: int) -> np.ndarray:
    return tokenize("Q: {question}\nA: {answer}".format(**sample["json"]), loops)


COOKS = {"articles": cook_article, "dialogues": cook_dialogue}


def tokenize(text: str, loops: int) -> np.ndarray:
    for _ in range(loops):  # Work that holds the GIL.
        pass
    return np.frombuffer(text.encode(), np.uint8)


def group(samples: list[np.ndarray]) -> list[list[int]]:
    """Each in turn, into the last group while there is room."""
    groups, room = [], 0
    for place, tokens in enumerate(samples):
        if len(tokens) > room:
            groups.append([])
            room = ROW_TOKENS
        groups[-1].append(place)
        room -= len(tokens)
    return groups


def merge(samples: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(samples)


def collate(rows: list[np.ndarray]) -> np.ndarray:
    batch = np.zeros((len(rows), max(map(len, rows))), np.uint8)
    for padded, row in zip(batch, rows, strict=True):
        padded[: len(row)] = row
    return batch


def prepare(folder: Path) -> Path:
    rng = np.random.default_rng(0)

    def text(most: int) -> str:
        return rng.integers(97, 123, rng.integers(most // 10, most), np.uint8).tobytes().decode()

    for kind in COOKS:
        (folder / kind).mkdir()
        names = [f"{shard}.tar" for shard in range(SHARDS)]
        for shard, name in enumerate(names):
            with TarWriter(str(folder / kind / name)) as writer:
                for number in range(SHARD_SAMPLES):
                    dialogue = {"json": {"question": text(400), "answer": text(1000)}}
                    members = {"txt": text(2000)} if kind == "articles" else dialogue
                    writer.write({"__key__": f"{shard}-{number}", **members})
        with contextlib.redirect_stdout(io.StringIO()):
            energon.BaseWebdatasetFactory.prepare_dataset(
                folder / kind, names, split_parts_ratio=[("train", 1)], workers=1
            )
        config = "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
        (folder / kind / ".nv-meta/dataset.yaml").write_text(config)
    (folder / "blend.yaml").write_text(METADATASET)
    return folder / "blend.yaml"


def ours(path: Path, packed: bool, loops: int, threads: int) -> Batches:
    def cooker(kind: str) -> gpuaug.Cooker:
        return gpuaug.Cooker(lambda s, _: COOKS[kind](s, loops), subflavors={"kind": kind})

    with gpuaug.Dataset(
        gpuaug.open_source(path),
        BATCH_SIZE,
        image=False,
        cookers=[cooker(kind) for kind in COOKS],
        packing=gpuaug.Packing(BUFFER, group, merge) if packed else None,
        collate=collate,
        steps_per_epoch=math.inf,
        threads=threads,
        device="cpu",
        output="samples",
    ) as data:
        yield from data


@dataclasses.dataclass(kw_only=True, slots=True)
class Text(energon.Sample):
    tokens: np.ndarray


def theirs(path: Path, packed: bool, loops: int, workers: int) -> Batches:
    def cooker(kind: str) -> energon.Cooker:
        @energon.stateless
        def cook(sample: dict[str, Any]) -> Text:
            return Text(**energon.basic_sample_keys(sample), tokens=COOKS[kind](sample, loops))

        return energon.Cooker(cook, has_subflavors={"kind": kind})

    class Encoder(energon.TaskEncoder):
        cookers = tuple(map(cooker, COOKS))

        def select_samples_to_pack(self, samples: list[Text]) -> list[list[Text]]:
            return [[samples[i] for i in found] for found in group([s.tokens for s in samples])]

        @energon.stateless
        def pack_selected_samples(self, samples: list[Text]) -> Text:
            tokens = merge([sample.tokens for sample in samples])
            return Text(__key__=samples[0].__key__, __restore_key__=(), tokens=tokens)

        @energon.stateless
        def batch(self, samples: list[Text]) -> Any:
            return collate([sample.tokens for sample in samples])

    dataset = energon.get_train_dataset(
        path,
        worker_config=energon.WorkerConfig(rank=0, world_size=1, num_workers=workers),
        batch_size=BATCH_SIZE,
        packing_buffer_size=BUFFER if packed else None,
        shuffle_buffer_size=None,
        max_samples_per_sequence=None,
        task_encoder=Encoder(),
    )
    yield from energon.get_savable_loader(
        dataset, gc_collect_every_n_steps=0, watchdog_timeout_seconds=None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=machine.threads())
    parser.add_argument("--batches", type=int, default=100, help="of packs, timed in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    threads, cpu = options.threads, torch.device("cpu")
    loaders = {
        "gpuaug": partial(ours, threads=threads),
        f"Energon, {threads} workers": partial(theirs, workers=threads),
        "Energon, no workers": partial(theirs, workers=0),
    }
    tasks = {
        "Cook and pack": (True, 0, options.batches),
        "Cook": (False, 0, 4 * options.batches),
        "Cook with 10,000 turns of a Python loop, and pack": (True, 10_000, options.batches // 2),
    }

    def measure(loader: Any, packed: bool, loops: int, batches: int) -> float:
        with contextlib.redirect_stderr(io.StringIO()):  # Energon's progress bars.
            stream = loader(path, packed, loops)
            return timing.rate(stream, 10 * threads, batches, cpu, workers=threads)

    print(f"{timing.processor()}, {threads} threads, Energon {energon.__version__}\n")
    print("| Work | Loader | Rows/s | gpuaug's ratio | Range over rounds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = prepare(Path(folder))
        for task, work in tasks.items():
            measures = {name: partial(measure, loader, *work) for name, loader in loaders.items()}
            rates = timing.take_turns(measures, options.rounds)
            for name, found in rates.items():
                ratio = timing.ratio(rates["gpuaug"], found)
                print(f"| {task} | {name} | {statistics.median(found):,.0f} | {ratio} |")


if __name__ == "__main__":
    main()
