"""Small text datasets for the tests of blends. A key is a dataset's name and a number."""

import json

import gpuaug
from tests.support.shards import keys, tar, write


def named(name, numbers):
    return [f"{name}{n:04d}" for n in numbers]


def text_shards(folder, name, size, each=10):
    """Their folder. Each sample has a .txt with its key, and a .json with its number."""
    (folder / name).mkdir(parents=True)
    for i, first in enumerate(range(0, size, each)):
        members = []
        for n in range(first, min(first + each, size)):
            (key,), document = named(name, [n]), {"n": n, "words": ["no", f"word {n}"]}
            members += (f"{key}.txt", key.encode()), (f"{key}.json", json.dumps(document).encode())
        write(folder / name / f"{i}.tar", tar(members))
    return folder / name


def prepare(folder, counts, split, dataset="__module__: megatron.energon\n"):
    """Write .nv-meta as a person would. `counts` has the samples of 0.tar, 1.tar and so on."""
    (meta := folder / ".nv-meta").mkdir()
    shards = {f"{i}.tar": count for i, count in enumerate(counts)}
    (meta / ".info.json").write_text(json.dumps({"shard_counts": shards}))
    (meta / "split.yaml").write_text(split)
    (meta / "dataset.yaml").write_text(dataset)
    return folder


def texts(source, batch_size=50, **settings):
    quick = {"image": False, "device": "cpu", "threads": 1}
    return gpuaug.Dataset(source, batch_size, **(quick | settings))


def stored(source, **settings):
    """An epoch's keys, unshuffled."""
    return keys(texts(source, shuffle=False, **settings))


def records(source, **settings):
    """An epoch's records, unshuffled, as a label function is given them."""
    found = []
    stored(source, label=found.append, **settings)
    return found
