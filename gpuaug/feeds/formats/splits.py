"""Writes the files with which `open_source` and Energon find a folder's splits."""

import json
from collections.abc import Mapping
from pathlib import Path

from gpuaug.feeds.formats.prepared import META, MODULE


def write(folder: Path, splits: Mapping[str, Mapping[str, int]]) -> None:
    """`splits` has the samples in each shard of each split. Shards are named from `folder`."""
    import yaml

    counts = {shard: count for shards in splits.values() for shard, count in shards.items()}
    parts = {name: list(shards) for name, shards in splits.items()}
    (folder / META).mkdir()
    texts = {
        ".info.json": json.dumps({"shard_counts": counts}, indent=2) + "\n",
        "split.yaml": yaml.safe_dump({"split_parts": parts, "exclude": []}, sort_keys=False),
        "dataset.yaml": f"__module__: {MODULE}\n__class__: CrudeWebdataset\n",
    }
    for name, text in texts.items():
        (folder / META / name).write_text(text)
