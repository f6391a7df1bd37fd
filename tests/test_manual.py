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
from tests.support.paths import FIXTURES, ROOT
from tests.support.remote import manifest
from tests.support.server import Server
from tests.support.shards import photo_shard, tar, write

README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
USER_PAGES = [page for page in PAGES if page.name != "development.md"]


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
    "cli": "image_folder",
    "performance": "packed_shards",
    "remote": "bucket",
    "sources": "image_folder",
    "switching": "image_folder",
    "targets": "annotated_shards",
    "video": "video_shards",
}


def opening_example(page):
    """It comes before the first section. The README's follows the commands that install."""
    opening = page.read_text().partition("\n## ")[0]
    blocks = manual.blocks(opening)
    assert blocks, f"{page.name} opens with no example."
    return blocks[1] if page == README else blocks[0]


@each(USER_PAGES)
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
    monkeypatch.chdir(tmp_path)
    manual.write_annotated_shard()
    manual.write_scenes()
    names = {}
    for block in manual.blocks((DOCS / "targets.md").read_text()):
        manual.run(block, names)
        printed = capsys.readouterr().out.splitlines()
        assert set(re.findall(r"print\(.*\)  # (.*)", block.code)) <= set(printed)


def prose(page):
    return manual.CODE_BLOCK.sub("", page.read_text())


def links(page):
    """Its relative links' targets, such as "order.md#ranks"."""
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
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(README))


def test_the_reference_groups_all_of_datasets_options_as_its_docstring_does():
    docstring = inspect.getdoc(gpuaug.Dataset)
    reference = (DOCS / "reference.md").read_text()
    listed = []
    for title, entries in re.findall(r"^(\w.*):\n((?: {4}.*\n?)+)", docstring, re.MULTILINE):
        if title == "Args":
            continue
        options = ", ".join(re.findall(r"^ {4}(\w[\w, ]*):", entries, re.MULTILINE)).split(", ")
        section = reference.partition(f"\n### {title}\n")[2].partition("\n#")[0]
        first_column = "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE))
        assert re.findall(r"`(\w+)`", first_column) == options, title
        listed += options
    parameters = inspect.signature(gpuaug.Dataset).parameters
    assert {"source", "batch_size", *listed} == set(parameters)


def test_the_formats_page_names_every_versioned_fixture_and_no_other():
    named = re.findall(r"`([\w-]+-v\d[\w-]*\.\w+)`", (DOCS / "formats.md").read_text())
    assert set(named) == {path.name for path in FIXTURES.glob("*-v[0-9]*")}


@each(USER_PAGES)
def test_a_user_page_names_only_the_public_api(page):
    text = page.read_text()
    assert set(re.findall(r"\bgpuaug\.(\w+)", text)) <= set(gpuaug.__all__)
    assert not re.search(r"\bgpuaug/\w", text)
    assert "gpuaug[" not in text  # It is installed from a clone, so extras are ".[s3]".
