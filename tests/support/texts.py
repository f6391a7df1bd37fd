"""Two small text datasets, their auxiliary data, and functions to cook and pack them."""

import json
import math
from itertools import islice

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
    return f"{folder}/*.tar"


def note_folder(folder, numbers=range(55)):
    (folder / "n").mkdir(parents=True)
    for name, data in notes(numbers):
        write(folder / name, data)
    return folder


def prepare(folder, counts, config="__class__: CrudeWebdataset"):
    """As Energon would. `counts` are those of the shards in the order of their names."""
    names = sorted(path.name for path in folder.glob("*.tar"))
    (meta := folder / ".nv-meta").mkdir()
    info = {"shard_counts": dict(zip(names, counts, strict=True))}
    (meta / ".info.json").write_text(json.dumps(info))
    (meta / "split.yaml").write_text(f"exclude: []\nsplit_parts:\n  train: {names}\n")
    (meta / "dataset.yaml").write_text(f"__module__: megatron.energon\n{config}\n")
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


def packed(source, batch_size=2, buffer=10, group=by_length, merge=list, **options):
    usual = {"packing": gpuaug.Packing(buffer, group, merge), "steps_per_epoch": math.inf}
    return texts(source, batch_size, **(usual | options))


def take(data, batches):
    return [row for batch in islice(data, batches) for row in batch.samples]


def two_cookers(when):
    """Options for `packed`. `when` says in which step a sample's note is read."""

    def cooker(name):
        def cook(sample, context):
            cooked = plain(sample, context) | {"cooker": name}
            if when == "cook":
                cooked["note"] = context.aux("notes")[sample["json"]["note"]]
            elif when:
                cooked["note"] = context.aux("notes").lazy(sample["json"]["note"])
            return cooked

        finish = resolve if when == "finish" else None
        return gpuaug.Cooker(cook, subflavors={"kind": name}, finish=finish)

    def resolve(cooked):
        return cooked | {"note": cooked["note"].get()}

    merge = (lambda samples: [*map(resolve, samples)]) if when == "merge" else list
    return {"cookers": [cooker("a"), cooker("b")], "merge": merge, "provenance": True}
