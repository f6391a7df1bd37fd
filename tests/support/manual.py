"""Reads the manual's code blocks, and runs them as a user would."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from gpuaug.cli import main
from tests.support.shards import encode, picture, tar

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str


def blocks(text):
    return [Block(*found) for found in CODE_BLOCK.findall(text)]


def run(block, names):
    """Python runs with `names` as its globals. Each line of a shell block is a gpuaug command."""
    if block.language == "python":
        exec(block.code, names)
        return
    for line in block.code.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "gpuaug", line
        assert main(arguments) == 0, line


def write_image_folder():
    """The manual's imagenet/train, in the working folder: one batch of 64 in two classes."""
    for number in range(64):
        folder = Path(f"imagenet/train/{number % 2}")
        folder.mkdir(parents=True, exist_ok=True)
        picture(number).save(folder / f"{number}.JPEG")


def class_map(number):
    return encode(picture(number).quantize(5), "PNG")


def write_annotated_shard():
    """The folder "annotated", in the working folder."""
    members = []
    for number in range(16):
        notes = {"boxes": [[4, 4, 50, 40]], "classes": ["cat"], "similarity": number / 20}
        members += [
            (f"{number:04d}.jpg", encode(picture(number))),
            (f"{number:04d}.seg.png", class_map(number)),
            (f"{number:04d}.json", json.dumps(notes).encode()),
            (f"{number:04d}.txt", b"a cat"),
            (f"{number:04d}.cls", b"%d" % (number < 3)),
        ]
    Path("annotated").mkdir()
    Path("annotated/0.tar").write_bytes(tar(members))


def write_scenes():
    """The folder "scenes", as Hugging Face lays out a dataset for segmentation."""
    import pyarrow
    from pyarrow import parquet

    rows = [
        {
            "image": {"bytes": encode(picture(number)), "path": f"{number}.jpg"},
            "annotation": {"bytes": class_map(number), "path": f"{number}.png"},
        }
        for number in range(8)
    ]
    Path("scenes/data").mkdir(parents=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), "scenes/data/train-00000-of-00001.parquet")


def write_detection_data():
    """The folders "coco" and "yolo", with the same photos. The last has no objects."""
    for folder in "coco/annotations", "yolo/labels/train":
        Path(folder).mkdir(parents=True)
    for folder in "coco/train2017", "coco/val2017", "yolo/images/train":
        Path(folder).mkdir(parents=True)
        for number in range(3):
            picture(number, 48, 64).save(f"{folder}/{number}.jpg")
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 48, "width": 64} for n in range(3)]
    objects = []
    for number in range(4):
        own = {"id": number, "image_id": number % 2, "category_id": 5 + number, "area": 300}
        objects.append(own | {"bbox": [16, 12, 32, 24], "iscrowd": int(number == 3)})
        with Path(f"yolo/labels/train/{number % 2}.txt").open("a") as file:
            file.write(f"{number} 0.5 0.5 0.5 0.5\n")
    for split in "train", "val":
        document = json.dumps({"images": images, "annotations": objects})
        Path(f"coco/annotations/instances_{split}2017.json").write_text(document)
