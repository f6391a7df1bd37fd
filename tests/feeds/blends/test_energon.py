"""Folders that Energon has prepared give the samples that its own loader gives."""

import json
import subprocess
import sys
from collections import Counter

import gpuaug
from gpuaug.cli import main
from tests.support.blends import stored, text_shards, texts
from tests.support.paths import ROOT
from tests.support.shards import photo_members, tar, write
from tests.support.trees import AWKWARD, tree

HEAD = "__module__: megatron.energon\n__class__: Metadataset"
FILES = {
    "v1.yaml": f"""{HEAD}
splits:
  train:
    datasets:
      - {{path: a, weight: 3, subflavors: {{lang: en, clean: yes, rate: 1e-3}}}}
      - {{path: ./b, subflavor: old, shuffle_over_epochs_multiplier: 2}}
  val:
    datasets:
      - {{path: a, weight: 9}}
      - {{path: b, split_part: test}}
""",
    "deep/v2.yaml": f"""{HEAD}V2
splits:
  train:
    blend:
      - {{path: ../v1.yaml, weight: 2, subflavors: {{lang: any}}, subset: {{range: [10%, 71%]}}}}
      - {{path: ../c, weight: 1, subset: {{range: [3, end]}}}}
  val:
    blend:
      - {{path: ../v1.yaml, weight: 5}}
      - {{path: ../c, split_part: train, subset: {{range: [4, 15]}}}}
    subset: {{range: [29%, 100%]}}
  test:
    path: ../a
""",
    "epochs.yaml": f"""{HEAD}V2
splits:
  train:
    blend_epochized:
      - {{path: a, repetitions: 2}}
      - {{path: b, repetitions: 3, subset: {{range: [0%, 50%]}}}}
  val:
    blend_epochized:
      - {{path: a, repetitions: 2}}
      - {{path: b}}
""",
}
# A path, a split, and how many samples to draw from an endless blend.
ONCE = [(name, split, None) for name in ("a", "b") for split in ("train", "val", "test")]
ONCE += [(name, "val", None) for name in FILES] + [("deep/v2.yaml", "test", None)]
ONCE += [("c", "train", 0), ("epochs.yaml", "train", 0), ("packed", "val", None)]
ENDLESS = [("v1.yaml", "train", 600), ("deep/v2.yaml", "train", 600)]


def ours(root, name, split, draws):
    found = []

    def note(record):
        found.append([record.key, record.subflavors, record.get("text")])

    source = gpuaug.open_source(root / name, split=split)
    list(texts(source, label=note, steps_per_epoch=draws // 50 if draws else None))
    return found


def tally(samples):
    return Counter(json.dumps(sample, sort_keys=True) for sample in samples)


def test_each_split_has_the_samples_subflavors_and_fields_that_energon_gives(tmp_path):
    """One test, because Energon takes seconds to start."""
    for name, size in ("a", 55), ("b", 47), ("c", 23):
        text_shards(tmp_path, name, size, each=5)
    (tmp_path / "deep").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    packing = tree(tmp_path / "tree", AWKWARD), tmp_path / "packed"
    assert main(["pack", *map(str, packing), "--split", "train=.6,val=.4"]) == 0

    for name, strays in ("readme", ["README.txt"]), ("sounds", [f"{n}.wav" for n in range(5)]):
        (tmp_path / name).mkdir()
        members = [*photo_members(range(6)), *((stray, b"stray") for stray in strays)]
        write(tmp_path / name / "0.tar", tar(members))

    def mapped(field):
        return "--sample-type", "TextSample", "--field-map", json.dumps({"text": field})

    crude = "--split-ratio", "1,0,0", "--sample-type", "CrudeWebdataset"
    work = {
        "prepare": [
            ["a", "--split-ratio", "7,2,2", *mapped("txt")],
            ["b", "--split-ratio", "6,2,2", "--shuffle-tars", *mapped("json[words][1]")],
            *([name, *crude] for name in ("c", "readme", "sounds")),
        ],
        "replace": {
            "a/.nv-meta/split.yaml": ["exclude: []", "exclude: [2.tar, '0.tar/a000{1..3}']"],
            "c/.nv-meta/split.yaml": ["exclude: []", "exclude: [1.tar/c0007]"],
        },
        "load": [(str(tmp_path / name), *rest) for name, *rest in ONCE + ENDLESS],
    }
    script = ROOT / "tests" / "support" / "energon.py"
    command = [sys.executable, script, "theirs.json"]
    subprocess.run(command, input=json.dumps(work), text=True, cwd=tmp_path, check=True)

    results = json.loads((tmp_path / "theirs.json").read_text())
    for case, theirs in zip(ONCE + ENDLESS, results, strict=True):
        found, expected = tally(ours(tmp_path, *case)), tally(theirs)
        assert expected, case
        assert found == expected if case in ONCE else set(found) == set(expected), case

    # Energon counts a README as a sample too.
    assert len(stored(gpuaug.open_source(tmp_path / "readme"))) == 6
    assert len(stored(gpuaug.open_source(tmp_path / "sounds"), label=None)) == 11
