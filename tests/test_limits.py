"""What lies beyond a limit is refused by name, and what lies within it works."""

import math
import os
import sys
from functools import reduce
from pathlib import Path

import pytest
from braceexpand import braceexpand

import gpuaug
from gpuaug import Blend, Part, SettingsError
from gpuaug.sources.shards import wildcards
from tests.support.server import Server
from tests.support.shards import keys, load

HUGE = 10**5000  # No float holds it, and Python refuses to print it.
ENDLESS = {"steps_per_epoch": math.inf}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first(source, batch_size=4, **settings):
    with load(source, batch_size, **settings) as data:
        return next(iter(data))


def described(text, name="a.yaml"):
    Path(name).write_text(text)
    return gpuaug.open_source(name)


@pytest.mark.parametrize(
    "pattern",
    [
        "a-{000..120}.tar",
        "{9..-3..2}{a..f}",
        "{a,b{1..3},{c,d}{e,}}x,y",
        r"\{1..9\}{a\,b,c}",
        "{{1..4}}{}{x}{1..a}",
        "{1..5..0}",
    ],
)
def test_a_pattern_is_counted_as_it_expands(pattern):
    assert wildcards.count(pattern) == len(list(braceexpand(pattern)))


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("a-{0..99999999999}.tar", "more than 3,000,000 names"),
        ("{0..999}/{0..999}/{a..z}.tar", "more than 3,000,000 names"),
        ("{x," + "{a,b}" * 60 + "}", "more than 3,000,000 names"),
        ("{0.." + "9" * 5000 + "}", "more than 3,000,000 names"),
        ("a" * 2000 + "{0..999999}", "characters"),
        ("{a," * 2000 + "}" * 2000, "nests over 32"),
    ],
    ids=range(6),
)
def test_a_vast_pattern_is_refused_wherever_it_stands(pattern, problem):
    for action in (
        lambda: load(pattern),
        lambda: Blend([pattern]),
        lambda: described(f"datasets: [{{shards: '{pattern}'}}]"),
    ):
        with pytest.raises(SettingsError, match=problem):
            action()


def test_a_long_range_ends_at_the_first_missing_shard(small):
    with pytest.raises(SettingsError, match=r"small-3\.tar: no such file"):
        load(f"{small}/small-{{0..99999}}.tar")


def test_patterns_are_counted_over_all_parts():
    with pytest.raises(SettingsError, match="12,000,000 shards"):
        load("::".join(["{1..3000000}"] * 4))
    with pytest.raises(SettingsError, match="12,000,000 shards"):
        Blend(f"{i}-{{1..3000000}}.tar" for i in range(4))
    with pytest.raises(SettingsError, match=r"datasets\[3\].shards: .*12,000,000 shards"):
        described("datasets:\n" + "- shards: 'a{1..3000000}.tar'\n" * 9)


def write_chain(files, includes, last):
    for level in range(files):
        paths = [f"{level + 1}.yaml"] * includes if level < files - 1 else [last]
        parts = ", ".join(f"{{path: '{path}'}}" for path in paths)
        Path(f"{level}.yaml").write_text(f"splits: {{train: {{datasets: [{parts}]}}}}")


def test_includes_that_multiply_or_go_on_and_on_are_refused(small):
    write_chain(40, 2, small)
    with pytest.raises(SettingsError, match="262,144 sources in all"):
        gpuaug.open_source("0.yaml")
    write_chain(101, 1, small)
    with pytest.raises(SettingsError, match="included 100 files deep"):
        gpuaug.open_source("0.yaml")
    assert first(gpuaug.open_source("1.yaml")).labels.tolist() == [0, 1, 2, 3]


def test_blends_that_multiply_or_nest_without_end_are_refused():
    with pytest.raises(SettingsError, match="262,144 sources in all"):
        reduce(lambda inner, _: Blend([inner, inner]), range(60), "a.tar")
    with pytest.raises(SettingsError, match="nested more than 100 deep"):
        reduce(lambda inner, _: Blend([inner]), range(101), "a.tar")


def aliases(form, levels):
    lines = (f"a{i + 1}: &a{i + 1} {form.replace('@', f'*a{i}')}" for i in range(levels))
    return "a0: &a0 {x: 1}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (aliases("[@, @, @]", 30), "aliases repeat more than"),
        (aliases("{<<: [@, @, @]}", 30), "aliases repeat more than"),
        (aliases("[@]", 3000), "nested more than 64 deep"),
        ("[" * 200_000 + "]" * 200_000, "nested more than 64 deep|nesting depth"),
        ("[" * 65 + "]" * 65, "nested more than 64 deep"),
        ("- " * 200_000 + "x", "nested more than 64 deep"),
        ("&a [*a]", "a.yaml"),
        ("datasets: !!bool 7", "does not fit its tag"),
        ("datasets: !!timestamp x", "does not fit its tag"),
        ("datasets: !!int [1]", "does not fit its tag"),
        ("datasets: " + "9" * 5000, "cannot be read as YAML"),
        ("datasets: [{shards: a.tar, resample: " + "9" * 400 + "}]", "resample must be"),
        ('splits: {train: {datasets: [{path: "a\\0"}]}}', "no file can have this name"),
    ],
    ids=range(13),
)
def test_yaml_that_is_vast_or_odd_is_refused(text, problem):
    with pytest.raises(SettingsError, match=problem):
        described(text)


def test_aliases_within_the_limit_are_followed():
    parts = "[&p {path: a.tar, weight: 2}, {<<: *p, weight: 5}, *p]"
    blend = described(f"splits: {{train: {{datasets: {parts}}}}}")
    assert [part.weight for part in blend.parts] == [2, 5, 2]


def test_a_huge_description_is_refused_on_disk_and_at_a_url(tmp_path):
    Path("a.yaml").touch()
    os.truncate("a.yaml", (128 << 20) + 1)
    with pytest.raises(SettingsError, match="more than 128 MiB"):
        gpuaug.open_source("a.yaml")
    with Server(tmp_path) as server, pytest.raises(SettingsError, match="more than 128 MiB"):
        gpuaug.open_source(f"{server.url}/a.yaml")


@pytest.mark.parametrize("count", ["NaN", "-Infinity", "-1", "2.5", "1e300"])
def test_a_prepared_folders_count_is_a_whole_number(count):
    Path(".nv-meta").mkdir()
    Path(".nv-meta/.info.json").write_text(f'{{"shard_counts": {{"a.tar": {count}}}}}')
    Path(".nv-meta/split.yaml").write_text("split_parts: {train: [a.tar]}")
    with pytest.raises(SettingsError, match=r"shard_counts\.a\.tar: .* is no count"):
        gpuaug.open_source(".")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"batch_size": HUGE}, "batch_size must be"),
        ({"batch_size": 2**20 + 1, **ENDLESS}, "1,048,577 rows"),
        ({"batch_size": 2**21, "resample": True}, "2,097,152 rows"),
        ({"batch_size": 2**30, "world_size": 2**20, "rank": 0}, "batch_size times world_size"),
        ({"world_size": 2**40, "rank": 0}, "batch_size times world_size"),
        ({"threads": 4097}, "threads must be"),
        ({"prefetch": 4097}, "prefetch must be"),
        ({"slot_bytes": 2**50}, "slot_bytes must be"),
        ({"steps_per_epoch": 2**64}, "steps_per_epoch"),
        ({"start_offset": 2**54, **ENDLESS}, "start_offset must be"),
        ({"start_offset": 23 * 2**24}, "lies in epoch 16,777,216"),
        ({"batch_size": 2**20, "transform": None, **ENDLESS}, "602,112 MiB"),
        (
            {"batch_size": 512, "prefetch": 4000, "transform": None, "backend": "cpu", **ENDLESS},
            "Lower prefetch",
        ),
    ],
    ids=range(13),
)
def test_an_absurd_setting_is_refused(small, settings, problem):
    with pytest.raises(SettingsError, match=problem):
        first(small, **settings)


def test_large_settings_that_mean_no_limit_work(small):
    assert keys(load(small, 10**9)) == [f"{n:04d}" for n in range(23)]
    assert first(small, steps_per_epoch=sys.maxsize).labels.tolist() == [0, 1, 2, 3]
    assert first(small, start_offset=2**53, **ENDLESS).labels[0] == 2**53 % 23


@pytest.mark.parametrize("name", ["step", "position", "layout", "samples", "version"])
@pytest.mark.parametrize("value", [2**62, HUGE], ids=["large", "huge"])
def test_a_state_with_an_absurd_value_is_refused(small, name, value):
    data = load(small, **ENDLESS)
    with pytest.raises(SettingsError, match=name):
        data.load_state_dict(data.state_dict() | {name: value})


def test_positions_stay_within_the_limit_through_epochs_and_repetitions(small):
    with pytest.raises(SettingsError, match="Epoch 5 begins after"):
        load(small, steps_per_epoch=2**60).set_epoch(5)
    often = Part(small, repetitions=1e12)
    with pytest.raises(SettingsError, match="an epoch would have more than"):
        first(Part(Blend([often]), repetitions=1e12))
    data = load(often)
    data.set_epoch(10**6)
    with pytest.raises(SettingsError, match="Epoch 1,000,000 of the blend"):
        next(iter(data))


@pytest.mark.parametrize(
    ("action", "problem"),
    [
        (lambda: Part("a", weight=HUGE), "weight must be"),
        (lambda: Part("a", repetitions=HUGE), "repetitions must be"),
        (lambda: Part("a", subset=(0, HUGE)), "subset must be"),
        (lambda: gpuaug.RandomHorizontalFlip(HUGE), "finite numbers"),
        (lambda: gpuaug.RandomPatchMask(ratio=HUGE), "ratio must be"),
        (lambda: gpuaug.MultiBlockMask(target_aspect=(1, 1e308)), "target_aspect must be"),
        (lambda: gpuaug.TubeMask(aspect=(5e-324, 1)), "aspect must be at least"),
        (lambda: gpuaug.TubeMask().sample(1, (2**20, 224, 224)), "A clip has more than"),
        (lambda: gpuaug.MultiBlockMask().sample(10**8, 224), "batch_size must be"),
        (lambda: gpuaug.MultiBlockMask().sample(10**6, 2048), "16,384,000,000 patches"),
        (lambda: gpuaug.MultiBlockMask().sample(2, 224, step=2**70), "step must be"),
        (lambda: gpuaug.SyntheticBatches(batch_size=10**9), "batch_size"),
        (lambda: gpuaug.SyntheticBatches.tokens(256, 10**9), "these shapes would take"),
        (lambda: gpuaug.Packing(buffer_size=10**9, group=list, merge=list), "buffer_size must be"),
        (lambda: gpuaug.synthetic_shards(shards=10**9), "shards must be"),
    ],
    ids=range(15),
)
def test_an_absurd_argument_is_refused(action, problem):
    with pytest.raises(SettingsError, match=problem):
        action()
