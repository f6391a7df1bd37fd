"""Two text datasets, blended, cooked, packed, traced and resumed all at once."""

import json
import runpy
from itertools import islice
from pathlib import Path

import pytest

import gpuaug
from gpuaug import Blend, Part
from tests.support.paths import ROOT
from tests.support.texts import (
    note_folder,
    note_shards,
    packed,
    prepare,
    take,
    text,
    text_shards,
    texts,
    two_cookers,
)

COUNTS = [10] * 5 + [5]
METADATASET = """
__module__: megatron.energon
__class__: MetadatasetV2
splits:
  train:
    blend:
      - {path: a, weight: 1, subflavors: {kind: a}, aux: AUX}
      - {path: b, weight: 1, subflavors: {kind: b}, aux: AUX}
"""


def in_python(root, store):
    aux = store and {"notes": store(root / "notes")}
    shards = {name: text_shards(root / name, name) for name in "ab"}
    return Blend(Part(s, weight=1, subflavors={"kind": k}, aux=aux) for k, s in shards.items())


def in_yaml(root, store):
    for name in "ab":
        prepare(Path(text_shards(root / name, name)), COUNTS)
    if store:
        store(root / "notes")
    if store is note_shards:
        prepare(root / "notes", [30, 25])
    aux = {None: "{}", note_shards: "{notes: notes}", note_folder: "{notes: 'filesystem://notes'}"}
    (root / "blend.yaml").write_text(METADATASET.replace("AUX", aux[store]))
    return gpuaug.open_source(root / "blend.yaml")


def expected_reads(root, key, store):
    name, n = key[0], int(key[1:])
    yield f"{root}/{name}/{name}-{n // 10}.tar", n, [f"{key}.txt", f"{key}.json"]
    if store is note_shards:
        yield f"{root}/notes/notes-{n // 30}.tar", n, [f"n/{n}.json"]
    elif store:
        yield f"{root}/notes", None, [f"n/{n}.json"]


STEPS = [(None, None)] + [
    (when, store) for store in (note_shards, note_folder) for when in ("cook", "finish", "merge")
]


@pytest.mark.parametrize(
    ("describe", "when", "store"),
    [(in_yaml, *step) for step in STEPS] + [(in_python, *step) for step in STEPS[3:5]],
)
def test_a_new_loader_goes_on_after_batch_100(tmp_path, describe, when, store):
    source = describe(tmp_path, store)
    data = packed(source, **two_cookers(when))
    batches = iter(data)
    before = list(islice(batches, 100))
    state = json.loads(json.dumps(data.state_dict()))
    after = list(islice(batches, 100))
    data.close()
    resumed = packed(source, threads=3, prefetch=5, **two_cookers(when))
    resumed.load_state_dict(state)
    for found, expected in zip(islice(resumed, 100), after, strict=True):
        assert (found.samples, found.provenance) == (expected.samples, expected.provenance)
        assert (found.step, found.sample_keys) == (expected.step, expected.sample_keys)

    seen = set()
    for batch in before + after:
        for pack, reads in zip(batch.samples, batch.provenance, strict=True):
            for sample in pack:
                name, n = sample["key"][0], int(sample["key"][1:])
                seen.add((name, n))
                assert (sample["cooker"], sample["text"]) == (name, text(name, n))
                assert sample.get("note") == (when and {"square": n * n})
            expected = [read for s in pack for read in expected_reads(tmp_path, s["key"], store)]
            assert [(read["shard"], read["index"], read["members"]) for read in reads] == expected
            for read in reads:
                assert read["dataset"].startswith(read["shard"].split(".tar")[0].rpartition("/")[0])
    assert len(seen) == 110


def test_a_prepared_folder_needs_no_metadataset(tmp_path):
    config = "sample_type: {__class__: TextSample}\nfield_map: {text: txt}\nsubflavors: {kind: a}"
    folder = prepare(Path(text_shards(tmp_path, "a")), COUNTS, config)

    def cook(sample, context):
        return sample["text"], context.primary.raw("a054.txt")

    cookers = [gpuaug.Cooker(cook, subflavors={"kind": "a"})]
    (batch,) = texts(
        gpuaug.open_source(folder), 55, cookers=cookers, provenance=True, shuffle=False
    )
    assert batch.samples == [(text("a", n), text("a", 54).encode()) for n in range(55)]
    assert [tuple(read.values()) for read in batch.provenance[13]] == [
        (str(folder), f"{folder}/a-1.tar", 13, "a013", ["a013.txt", "a013.json"]),
        (str(folder), f"{folder}/a-5.tar", 54, "a054", ["a054.txt"]),
    ]


def test_the_stream_is_the_same_at_any_thread_count_and_without_packing_at_any_world_size(tmp_path):
    source, options = in_yaml(tmp_path, note_shards), two_cookers("finish")
    streams = [take(packed(source, threads=n, prefetch=n, **options), 40) for n in (1, 2, 7)]
    assert streams[0] == streams[1] == streams[2]

    def stream(world, threads):
        settings = {"cookers": options["cookers"], "threads": threads, "world_size": world}
        ranks = [texts(source, 12 // world, rank=rank, **settings) for rank in range(world)]
        epochs = [step for _ in range(2) for step in zip(*ranks, strict=True)]
        rows = [zip(b.samples, b.valid, strict=True) for step in epochs for b in step]
        return [sample for batch in rows for sample, valid in batch if valid]

    one = stream(1, 1)
    assert len({sample["draw"] for sample in one}) == 220
    assert one == stream(1, 5) == stream(3, 2) == stream(4, 1)


def test_the_example_runs(capsys):
    runpy.run_path(ROOT / "examples" / "pack_texts.py", run_name="__main__")
    *rows, last = capsys.readouterr().out.splitlines()
    assert (len(rows), last) == (4, "A new loader goes on with the same batch: True")
    assert any("squared?" in row for row in rows)
