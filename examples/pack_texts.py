"""Blend two text datasets, cook each its own way, pack the samples into rows, and resume.

    python examples/pack_texts.py

It writes its own data: articles, and questions whose answers are files in a folder.
"""

import tempfile
from pathlib import Path
from typing import Any

import torch
from webdataset import TarWriter

import gpuaug

ROW_TOKENS = 64  # A token is a byte here.
ANSWER_TOKENS = 5  # At most: a space and four digits. Grouping runs before the answer is read.


def write_data(root: Path) -> None:
    (root / "answers").mkdir()
    with TarWriter(f"{root}/articles.tar") as articles, TarWriter(f"{root}/asked.tar") as asked:
        for n in range(100):
            articles.write({"__key__": f"article{n}", "txt": "La" + " la" * (n % 12) + "."})
            question = {"text": f"{n} squared?", "answer": f"{n}.txt"}
            asked.write({"__key__": f"question{n}", "json": question})
            (root / "answers" / f"{n}.txt").write_text(str(n * n))


def cook_article(sample: Any, context: Any) -> dict[str, Any]:
    text = sample["txt"].upper() if context.rng.random() < 0.5 else sample["txt"]
    return {"text": text, "length": len(text)}


def cook_question(sample: Any, context: Any) -> dict[str, Any]:
    question = sample["json"]
    answer = context.aux("answers").lazy(question["answer"])  # It loads in the background.
    length = len(question["text"]) + ANSWER_TOKENS
    return {"text": question["text"], "answer": answer, "length": length}


def add_answer(cooked: dict[str, Any]) -> dict[str, Any]:
    return {"text": f"{cooked['text']} {cooked['answer'].get()}"}


def group(samples: list[dict[str, Any]]) -> list[list[int]]:
    """Each sample goes into the first row that has room."""
    rows: list[list[int]] = []
    used: list[int] = []
    for index, sample in enumerate(samples):
        length = sample["length"] + 1  # With the separator that `merge` adds.
        row = next((i for i, n in enumerate(used) if n + length <= ROW_TOKENS), len(rows))
        if row == len(rows):
            rows.append([])
            used.append(0)
        rows[row].append(index)
        used[row] += length
    return rows


def merge(samples: list[dict[str, Any]]) -> bytes:
    return "|".join(sample["text"] for sample in samples).encode()


def collate(rows: list[bytes]) -> torch.Tensor:
    return torch.tensor([list(row.ljust(ROW_TOKENS)) for row in rows])


def load(root: Path) -> gpuaug.Dataset:
    articles = gpuaug.Part(root / "articles.tar", weight=2, subflavors={"kind": "article"})
    questions = gpuaug.Part(
        root / "asked.tar",
        weight=1,
        subflavors={"kind": "question"},
        aux={"answers": root / "answers"},
    )
    return gpuaug.Dataset(
        gpuaug.Blend([articles, questions]),
        batch_size=4,
        image=False,
        cookers=[
            gpuaug.Cooker(cook_article, subflavors={"kind": "article"}),
            gpuaug.Cooker(cook_question, subflavors={"kind": "question"}, finish=add_answer),
        ],
        packing=gpuaug.Packing(buffer_size=50, group=group, merge=merge),
        collate=collate,
        provenance=True,
        steps_per_epoch=1000,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        with load(Path(folder)) as data, load(Path(folder)) as resumed:
            batches = iter(data)
            batch = next(batches)
            for row, reads in zip(batch.samples, batch.provenance, strict=True):
                print(bytes(row.tolist()).decode(), *(read["members"][0] for read in reads))

            resumed.load_state_dict(data.state_dict())
            same = torch.equal(next(batches).samples, next(iter(resumed)).samples)
            print("A new loader goes on with the same batch:", same)


if __name__ == "__main__":
    main()
