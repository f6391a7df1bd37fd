"""Two small text datasets, their auxiliary data, and functions to cook and pack them."""

import json

import gpuaug
from tests.support.shards import tar, write


def text(name, n):
    return f"{name}{n}" + "." * (n % 7)


def text_shards(folder, name, samples=55, each=10):
    """Keys are like "a007", with a .txt, and a .json that names a member of the notes."""
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, samples, each):
        members = []
        for n in range(first, min(first + each, samples)):
            members.append((f"{name}{n:03d}.txt", text(name, n).encode()))
            members.append((f"{name}{n:03d}.json", json.dumps({"note": f"n/{n}.json"}).encode()))
        write(folder / f"{name}-{first // each}.tar", tar(members))
    return str(folder)


def notes(numbers):
    return [(f"n/{n}.json", json.dumps({"square": n * n}).encode()) for n in numbers]


def note_shards(folder, numbers=range(55)):
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "notes-0.tar", tar(notes(numbers[:30])))
    write(folder / "notes-1.tar", tar(notes(numbers[30:])))
    return str(folder)


def note_folder(folder, numbers=range(55)):
    (folder / "n").mkdir(parents=True)
    for name, data in notes(numbers):
        write(folder / name, data)
    return folder


def by_length(samples, limit=20):
    """Longest first, each into the first group that has room."""
    groups, sizes = [], [len(sample["text"]) for sample in samples]
    for place in sorted(range(len(samples)), key=lambda place: -sizes[place]):
        fits = (g for g in groups if sum(sizes[i] for i in g) + sizes[place] <= limit)
        if (group := next(fits, None)) is None:
            groups.append(group := [])
        group.append(place)
    return groups


def plain(sample, context):
    return {"key": sample.key, "text": sample["txt"], "draw": int(context.rng.integers(2**62))}


def texts(source, batch_size=2, cook=plain, finish=None, **options):
    usual = {"cookers": [gpuaug.Cooker(cook, finish=finish)], "image": False, "device": "cpu"}
    return gpuaug.Dataset(source, batch_size, **(usual | {"threads": 2} | options))
