"""Cookers, collate and provenance, without packing."""

import json
import os
import pickle
import threading

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Blend, Cooker, DataError, Part, SettingsError
from tests.support.shards import TRAIN, jpegs, keys, load, rgb, tar, write
from tests.support.texts import plain, text, texts

SIZES = {"small": 10, "large": 20_000, "unused": 30_000}


def cooked(data):
    return [sample for batch in data for sample in batch.samples]


def test_the_first_matching_cooker_runs_on_a_worker_thread(a, b):
    def cooker(name, **subflavors):
        def cook(sample, context):
            return name, sample["txt"], sample.subflavors["kind"], threading.current_thread().name

        return Cooker(cook, subflavors=subflavors)

    blend = Blend(
        [Part(a, subflavors={"kind": "a", "tags": ["x"]}), Part(b, subflavors={"kind": "b"})]
    )
    cookers = [cooker("none", kind="a", tags=[]), cooker("a", tags=["x"]), cooker("b")]
    found = cooked(texts(blend, 7, cookers=cookers))
    assert sorted(row[:3] for row in found) == sorted(
        (name, text(name, n), name) for name in "ab" for n in range(55)
    )
    assert all(row[3].startswith("gpuaug") for row in found)


def test_a_sample_without_a_cooker_is_never_skipped(a):
    cookers = [Cooker(plain, subflavors={"kind": "b"})]
    data = texts(Part(a, subflavors={"kind": "a"}), cookers=cookers, on_error="skip", shuffle=False)
    with pytest.raises(SettingsError, match=r"a-0.tar: sample 'a000' has no cooker.*'kind': 'a'"):
        next(iter(data))


def test_draws_depend_on_seed_epoch_and_position_alone(a):
    def draws(batches):
        return [sample["draw"] for batch in batches for sample in batch.samples]

    options = {"steps_per_epoch": 20, "seed": 2**64 - 1}
    one = draws(texts(a, 6, threads=1, **options))
    assert len(set(one)) == 120
    assert draws(texts(a, 6, threads=5, prefetch=4, **options)) == one
    ranks = [texts(a, 3, rank=rank, world_size=2, **options) for rank in (0, 1)]
    assert draws(batch for step in zip(*ranks, strict=True) for batch in step) == one
    data = texts(a, 11)
    assert len({*one, *draws(data), *draws(data)}) == 120 + 2 * 55


def test_collate_gets_decoded_members_where_there_is_no_cooker(a):
    data = texts(
        a, 3, cookers=None, collate=lambda rows: rows[::-1], shuffle=False, output="samples"
    )
    assert next(iter(data)) == [
        {"txt": text("a", n), "json": {"note": f"n/{n}.json"}} for n in (2, 1, 0)
    ]


def test_a_text_s_label_is_its_cls_and_its_fields_are_cooked(a):
    def cook(sample, context):
        return {
            "cls": len(sample.raw("txt")),
            "label": "no number",
            "upper": sample["__key__"].upper(),
        }

    batch = next(iter(texts(a, cook=cook, fields="upper", shuffle=False)))
    assert batch.labels.tolist() == [2, 3]
    assert batch.fields == {"upper": ["A000", "A001"]}


def test_small_members_are_read_together_and_others_only_when_asked_for(tmp_path, monkeypatch):
    members = [(f"{n}.{name}", bytes([n]) * size) for n in range(9) for name, size in SIZES.items()]
    shard, reads, pread = write(tmp_path / "sizes.tar", tar(members)), [], os.pread
    data = texts(shard, 9, lambda sample, _: sample["small"] + sample["large"], shuffle=False)
    len(data)
    monkeypatch.setattr(os, "pread", lambda *read: reads.append(read[1:]) or pread(*read))
    assert cooked(data) == [bytes([n]) * 20_010 for n in range(9)]
    sizes = [size for size, at in reads if (size, at) != (16, 0)]  # That tells the compression.
    assert sizes == [512 + 20_000] * 9  # Each with its tar header.


def passed_on(sample, context):
    return {"image": sample["jpg"], "label": sample["cls"] + 1}


def test_cooked_images_reach_the_kernels_as_plain_ones_do(small, place):
    expected = next(iter(load(small, **TRAIN, **place)))
    found = next(iter(load(small, cookers=[Cooker(passed_on)], **TRAIN, **place)))
    assert torch.equal(found.images, expected.images)
    assert torch.equal(found.context_masks[0], expected.context_masks[0])
    assert torch.equal(found.labels, expected.labels + 1)


def test_bytes_that_are_passed_on_keep_their_seek_index(synthetic, tmp_path):
    def seeks(cook, name):
        options = {
            "transform": gpuaug.RandomResizedCrop(16, (0.1, 0.2)),
            "cache_dir": tmp_path / name,
        }
        data = load(synthetic, cookers=cook and [Cooker(cook)], **options)
        images = torch.cat([batch.images for _ in range(3) for batch in data])
        return data.stats()["seek_decodes"], images

    count, images = seeks(None, "plain")
    same, copied = seeks(passed_on, "same"), seeks(lambda s, _: bytearray(s["jpg"]), "copied")
    assert same[0] == count > 0 == copied[0]
    assert torch.equal(same[1], images)
    assert torch.equal(copied[1], images)


def test_a_cooker_may_give_pixels_whose_size_then_holds(small):
    cookers = [Cooker(lambda sample, context: rgb(sample["jpg"]).crop((0, 0, 12, 8)))]
    batch = next(iter(load(small, cookers=cookers, transform=[])))
    photo = np.array(rgb(jpegs([small / "small-0.tar"])["0003"]))[:8, :12]
    assert np.array_equal((batch.images[3] * 255).round().permute(1, 2, 0), photo)


def test_a_cooked_image_that_cannot_be_decoded_is_replaced_with_its_sample(small):
    def cook(sample, context):
        return {"jpg": b"<html>" if sample.key == "0001" else sample["jpg"], "key": sample.key}

    batch = next(iter(load(small, cookers=[Cooker(cook)], on_error="skip", provenance=True)))
    assert batch.valid.tolist() == [True, False, True, True]
    assert [sample["key"] for sample in batch.samples] == ["0000", "0005", "0002", "0003"]
    assert [reads[0]["key"] for reads in batch.provenance] == batch.sample_keys


def fussy(sample, context=None):
    key = sample["key"] if context is None else sample.key
    return {"key": key, "ratio": 1 / (key != "a013")}


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"cook": fussy}, "made the cooker raise ZeroDivisionError"),
        ({"finish": fussy}, "made the cooker's finish raise ZeroDivisionError"),
        ({"cook": lambda s, _: s["png" if s.key == "a013" else "txt"]}, "no member 'png', only"),
        ({"cook": lambda s, _: None if s.key == "a013" else 0}, "made the cooker return None"),
    ],
)
def test_a_cooker_s_error_names_its_sample_and_obeys_on_error(a, functions, message):
    with pytest.raises(DataError, match=f"a-1.tar: sample 'a013' .*{message}"):
        list(texts(a, 5, **functions))
    errors = []
    data = texts(a, 5, on_error=lambda error: errors.append(error.key) or True, **functions)
    valid = [k for batch in data for k, v in zip(batch.sample_keys, batch.valid, strict=True) if v]
    assert sorted(valid) == [f"a{n:03d}" for n in range(55) if n != 13]
    assert (errors, data.stats()["skipped"]) == (["a013"], 1)


def test_an_error_in_collate_names_the_batch_which_is_then_tried_again(a):
    answers = iter([0, 1])
    batches = iter(texts(a, collate=lambda rows: 1 / next(answers), shuffle=False))
    with pytest.raises(gpuaug.Error, match=r"collate raised ZeroDivision.*'a000' of .*'a001'"):
        next(batches)
    assert next(batches).sample_keys == ["a000", "a001"]


def test_provenance_alone_changes_nothing_else(small):
    expected, found = (list(load(small, 23, provenance=on)) for on in (False, True))
    assert set(found[0]) - set(expected[0]) == {"provenance"}
    assert torch.equal(found[0].images, expected[0].images)
    assert json.loads(json.dumps(found[0].provenance[12])) == [
        {
            "dataset": f"{small}/small-0.tar and 2 more",
            "shard": f"{small}/small-2.tar",
            "index": 12,
            "key": "0012",
            "members": ["0012.cls", "0012.jpg"],
        }
    ]


def test_provenance_counts_within_the_whole_dataset_of_a_subset(a, b):
    data = texts(Blend([a, Part(b, subset=(20, 30))]), 65, provenance=True)
    (batch,) = data
    assert [reads[0]["index"] for reads in batch.provenance] == [int(k[1:]) for k in keys([batch])]


def test_a_copy_goes_on_where_the_original_stands(a):
    data = texts(a, steps_per_epoch=3)
    cooked(data)
    assert cooked(pickle.loads(pickle.dumps(data))) == cooked(data)


def test_stand_ins_have_the_same_fields_or_say_that_they_cannot():
    options = {"cookers": [Cooker(plain)], "provenance": True, "device": "cpu"}
    batch = next(iter(gpuaug.SyntheticBatches(None, 2, **options)))
    assert (len(batch.images), batch.samples, batch.provenance) == (2, [None, None], [[], []])
    for more in {"image": False}, {"collate": list}:
        with pytest.raises(SettingsError, match="Describe the tensors with shapes="):
            gpuaug.SyntheticBatches(None, 2, **options, **more)
        batch = next(iter(gpuaug.PlaceholderBatches.tokens(2, 5, **options, **more)))
        assert batch.inputs.shape == (2, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: Cooker("cook"), "cook must be a function"),
        (lambda a: Cooker(lambda sample, context: (yield sample)), "and not yield"),
        (lambda a: Cooker(lambda sample: sample), r"must take \(sample, context\)"),
        (lambda a: Cooker(lambda sample, primary, cache: sample), "must take"),
        (lambda a: Cooker(plain, finish=3), "finish must be a function"),
        (lambda a: Cooker(plain, subflavors="a"), "subflavors must be like"),
        (lambda a: texts(a, cookers=[plain]), "cookers must be like"),
        (lambda a: texts(a, cookers=[]), "cookers must be like"),
        (lambda a: texts(a, cookers=[Cooker(plain)] * 2), r"cookers\[1\] would never run"),
        (lambda a: texts(a, collate="pad"), "collate must be a function"),
        (lambda a: texts(a, provenance="yes"), "provenance must be one of"),
        (lambda a: texts(a, decoded_cache_size="1 GB"), "decoded_cache_size cannot go"),
        (lambda a: texts(a, output="provenance"), "A name in output"),
    ],
)
def test_wrong_settings_fail_at_once(a, make, message):
    with pytest.raises(SettingsError, match=message):
        make(a)
