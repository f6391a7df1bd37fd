"""`gpuaug warmup` leaves nothing to compile."""

import importlib
import inspect
import itertools
import json
import pkgutil
import subprocess
import sys
import types

import numba.extending
import pytest
import torch

import gpuaug
from gpuaug.cli import main
from gpuaug.core.native import code_store, compiling
from tests.support.paths import ROOT
from tests.support.shards import jpegs


def test_it_reaches_every_native_function_and_the_variants_that_runs_use(synthetic):
    pytest.importorskip("triton")
    # A process of its own, in which no other test has called anything.
    script = f"from {__name__} import check_warmup; check_warmup({str(synthetic[0])!r})"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Kept in" in done.stdout


def test_it_fails_if_the_code_cannot_be_kept(monkeypatch, capsys):
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # So that the command's setting is undone.
    monkeypatch.setattr(code_store.CodeStore, "find", lambda store, variant: None)
    assert main(["warmup"]) == 1
    assert "cannot be kept" in capsys.readouterr().err


def check_warmup(synthetic):
    skip_kernels()
    assert main(["warmup"]) == 0
    for module in pkgutil.walk_packages(gpuaug.__path__, "gpuaug."):
        if module.name != "gpuaug.__main__":
            importlib.import_module(module.name)
    dispatchers = [function.dispatcher for function in compiling.FUNCTIONS]
    reached = with_callees([each.py_func for each in dispatchers if each.signatures])
    missed = [full_name(each) for each in dispatchers if each.py_func not in reached]
    assert not missed, f"gpuaug/cli/warmup.py must reach {missed}."

    warmed = variants(dispatchers)
    for name in set(gpuaug.recipes.__all__) - {"vjepa"}:
        source = annotated(synthetic) if name in ("clip", "detr") else synthetic
        with getattr(gpuaug.recipes, name)(source, 2, device="cpu", backend="cpu") as data:
            next(iter(data))
    load_in_other_shapes(synthetic)
    missed = variants(dispatchers) - warmed
    assert not missed, f"gpuaug/cli/warmup.py must reach the variants {missed}."


def annotated(shard):
    """Two of its photos, each with a caption, and an object as COCO has them."""
    notes = {"image_id": 1, "annotations": [{"bbox": [1, 2, 30, 40], "category_id": 1}]}
    photos = list(jpegs([shard]).values())[:2]
    return [{"jpg": photo, "txt": b"a", "json": json.dumps(notes).encode()} for photo in photos]


def load_in_other_shapes(shard):
    """numba compiles anew for an array that is not contiguous, which can depend on its shape."""
    crop = [gpuaug.RandomResizedCrop(16)]
    padded = [gpuaug.Resize(16), gpuaug.RandomCrop(24, padding=4), gpuaug.GaussianBlur(3)]
    places = [{"backend": "cpu"}, {"backend": "triton"}, {"decode_on": "device"}]
    for transform in crop, padded, gpuaug.Views(crop, crop, padded):
        for rows, place in itertools.product([1, 5], places):
            settings = {"device": "cpu", "backend": "triton", "seed": 2**64 - 1} | place
            with gpuaug.Dataset(shard, rows, transform=transform, **settings) as data:
                next(iter(data))
        for rows, backend in itertools.product([1, 5], ["cpu", "triton"]):
            images = torch.zeros(rows, 3, 20, 30, dtype=torch.uint8)
            gpuaug.Augment(transform, backend=backend)(images)
    for layout in "list", gpuaug.Padded(40, fill=114), gpuaug.Patches(4, frames=2):
        for rows, place in itertools.product([1, 5], places):
            settings = {"device": "cpu", "backend": "triton", "layout": layout} | place
            steps = [gpuaug.ResizeToPatches(4, 20), gpuaug.ColorJitter(0.4, 0.4)]
            with gpuaug.Dataset(shard, rows, transform=steps, **settings) as data:
                next(iter(data))


def skip_kernels():
    """The interpreter would take most of the time, and runs no native code."""
    patch = pytest.MonkeyPatch()
    patch.setenv("TRITON_INTERPRET", "1")
    from triton.runtime import KernelInterface

    from gpuaug.pipeline import jpeg_self_test

    patch.setattr(KernelInterface, "__getitem__", lambda *_: lambda *args, **kwargs: None)
    patch.setattr(jpeg_self_test, "difference", lambda device: None)


def with_callees(functions):
    """A loaded function holds the code of those that it calls, and their dispatchers stay idle."""
    found = set()
    while functions:
        function = functions.pop()
        if function not in found:
            found.add(function)
            functions += named_functions(function)
    return found


def named_functions(function):
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    values += [vars(module).get(name) for module in modules for name in names]
    values = [value.py_func if numba.extending.is_jitted(value) else value for value in values]
    return [v for v in values if inspect.isfunction(v) and v.__module__.startswith("gpuaug.")]


def variants(dispatchers):
    return {(full_name(each), signature) for each in dispatchers for signature in each.signatures}


def full_name(dispatcher):
    return f"{dispatcher.__module__}.{dispatcher.__name__}"
