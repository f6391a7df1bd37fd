"""Each page's opening example runs, links resolve, and the manual's lists are complete."""

import inspect
import os
import re
from functools import partial
from pathlib import Path

import pytest
import torch

import gpuaug
from gpuaug.cli import main
from tests.support import manual
from tests.support.paths import ROOT
from tests.support.remote import manifest
from tests.support.server import Server
from tests.support.shards import photo_shard, tar, write

README = ROOT / "README.md"
DOCS = ROOT / "docs"
SOURCE_ROOTS = ROOT / "gpuaug", ROOT
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
USER_PAGES = [page for page in PAGES if page.parent.name != "internals"]
# Two open with a map of the code, and with the commands that run these tests. The third needs
# transformers, and tests/transforms/test_processors.py runs all of it.
_OTHERS = "design", "testing", "processors"
PAGES_WITH_EXAMPLES = [page for page in PAGES if page.stem not in _OTHERS]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def image_folder():
    manual.write_image_folder()


@pytest.fixture
def packed_shards(image_folder, capsys):
    assert main(["pack", "imagenet/train", "train-shards"]) == 0
    capsys.readouterr()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Other tests are using the shared one, and the example clears it."""
    monkeypatch.setenv("GPUAUG_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def annotated_shards():
    manual.write_annotated_shard()


@pytest.fixture
def video_shards():
    pytest.importorskip("av")
    from tests.support.videos import video

    Path("kinetics").mkdir()
    write(Path("kinetics/0.tar"), tar((f"{number}.mp4", video()) for number in range(2)))


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """s3://bucket is a folder behind a server on loopback, with dummy credentials."""
    pytest.importorskip("s3fs")
    folder = tmp_path / "bucket" / "imagenet"
    folder.mkdir(parents=True)
    photo_shard(folder / "train-000.tar", range(8))
    manifest(folder)
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Server(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


# The fixture that makes up the data of each page whose example reads the user's own.
DATA = {
    "cache": "own_cache",
    "choosing": "annotated_shards",
    "cli": "packed_shards",
    "performance": "packed_shards",
    "preparing": "image_folder",
    "remote": "bucket",
    "sources": "image_folder",
    "switching": "image_folder",
    "targets": "annotated_shards",
    "troubleshooting": "packed_shards",
    "video": "video_shards",
}


def opening_example(page):
    """It comes before the first section. The README's follows the commands that install."""
    opening = page.read_text().partition("\n## ")[0]
    blocks = manual.blocks(opening)
    assert blocks, f"{page.name} opens with no example."
    return blocks[1] if page == README else blocks[0]


@each(PAGES_WITH_EXAMPLES)
def test_the_opening_example_runs_and_prints_what_it_says(
    page, request, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpuaug, "synthetic_shards", partial(gpuaug.synthetic_shards, samples=16))
    if page.stem in DATA:
        request.getfixturevalue(DATA[page.stem])
    example = opening_example(page)
    manual.run(example, {})

    printed = capsys.readouterr().out.splitlines()
    assert printed
    for promised in re.findall(r"print\(.*\)  # (.*)", example.code):
        assert promised in printed


def test_every_example_of_the_targets_page_runs(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pyarrow")
    pytest.importorskip("pycocotools")
    monkeypatch.chdir(tmp_path)
    manual.write_annotated_shard()
    manual.write_scenes()
    manual.write_detection_data()
    names = {}
    for block in manual.blocks((DOCS / "tasks" / "targets.md").read_text()):
        manual.run(block, names)
        printed = capsys.readouterr().out.splitlines()
        assert set(re.findall(r"print\(.*\)  # (.*)", block.code)) <= set(printed)


@pytest.mark.slow
def test_every_example_of_the_shapes_page_runs(monkeypatch):
    monkeypatch.setattr(gpuaug, "synthetic_shards", partial(gpuaug.synthetic_shards, samples=4))
    names = {}
    for block in manual.blocks((DOCS / "tasks" / "shapes.md").read_text()):
        manual.run(block, names)
    siglip2, qwen = names["siglip2"], names["qwen"]
    patches = siglip2["pixel_attention_mask"].sum(1)
    assert patches.tolist() == siglip2["spatial_shapes"].prod(1).tolist()
    assert qwen["pixel_values"].shape == (qwen["image_grid_thw"].prod(1).sum(), 1176)
    assert len(names["sizes_by_sample"]) == 4


def prose(page):
    return manual.CODE_BLOCK.sub("", page.read_text())


def links(page):
    """Its relative links' targets, such as "order.md#epochs"."""
    text = re.sub(r"`[^`]*`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)]*)\)", text) if "://" not in link]


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_every_link_and_anchor_resolves(page):
    broken = []
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {README} <= {ROOT / link for link in links(README)}


def test_the_index_links_every_public_name_and_no_other():
    linked = re.findall(r"\[`([\w.]+)`\]\(", (DOCS / "reference" / "names.md").read_text())
    recipes = [f"recipes.{name}" for name in gpuaug.recipes.__all__]
    assert sorted(linked) == sorted([*gpuaug.__all__, *recipes])


def test_the_reference_links_every_option_of_a_dataset():
    table = (DOCS / "reference" / "dataset.md").read_text().split("\n## ")[1]
    parameters = inspect.signature(gpuaug.Dataset).parameters
    assert sorted(["source", "batch_size", *re.findall(r"`(\w+)`", table)]) == sorted(parameters)


def test_the_design_page_names_only_paths_that_exist():
    text = re.sub(r"\[[^]]*\]\([^)]*\)", "", (DOCS / "internals" / "design.md").read_text())
    paths = re.findall(r"[\w/]+(?:\.py|/)(?!\w)", text)
    assert paths
    assert [path for path in paths if not any((top / path).exists() for top in SOURCE_ROOTS)] == []


@each(USER_PAGES)
def test_a_user_page_names_only_the_public_api(page):
    text = page.read_text()
    assert set(re.findall(r"\bgpuaug\.(\w+)", text)) <= set(gpuaug.__all__)
    assert not re.search(r"\bgpuaug/\w", text)
    assert "gpuaug[" not in text  # It is installed from a clone, so extras are ".[s3]".
