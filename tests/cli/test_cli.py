import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug.cli import doctor, main, preview
from gpuaug.core.system import cuda, machine, toolchain
from tests.support.mutants import plant
from tests.support.shards import encode, load, photo_shard, tar, write
from tests.support.shards import picture as photo


def test_demo_prints_speed_and_backend_and_writes_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--samples", "8", "--seconds", "1"]) == 0
    assert re.search(r"Backend +(cpu|triton) on .*\nThroughput +[1-9]", capsys.readouterr().out)
    assert np.asarray(Image.open("gpuaug-demo.png")).std() > 30


def test_preview_wraps_many_images_into_rows(small, tmp_path):
    for count in 8, 9:
        output = tmp_path / "new" / f"{count}.jpg"
        assert main(["preview", str(small), "--count", str(count), "-o", str(output)]) == 0
    one, two = (Image.open(tmp_path / "new" / f"{count}.jpg").size for count in (8, 9))
    assert two == (one[0], 2 * one[1])


def test_the_picture_lights_exactly_the_context():
    white = gpuaug.InMemory([np.full((224, 224, 3), 255, np.uint8)])
    (batch,) = load(white, transform=gpuaug.Normalize(), masks=gpuaug.MultiBlockMask())
    centres = np.asarray(preview.draw(batch, 16))[202:364:12, 76:238:12, 0]
    assert np.flatnonzero(centres > 128).tolist() == batch.context_masks[0][0].tolist()


def test_bench_reports_a_rate(small, capsys):
    assert main(["bench", str(small), "--seconds", "1", "--threads", "1", "--size", "64"]) == 0
    assert re.search(r"1 decode threads\nThroughput +[1-9][\d,]* images/s", capsys.readouterr().out)


def test_inspect_describes_the_shards(small, capsys):
    assert main(["inspect", str(small), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [shard["samples"] for shard in report["shards"]] == [10, 0, 13]
    assert (report["samples"], report["formats"], report["problems"]) == (23, {"JPEG": 23}, [])
    assert (report["width"]["min"], report["height"]["max"]) == (54, 46)
    assert report["labels"] == {str(n): 1 for n in range(23)}
    masks = report["masks"]
    assert 0.15 * 196 < masks["mean_target_patches"] < 0.2 * 196
    assert masks["mean_context_patches"] < 196 * (1 - masks["target_share"]) < 196 * 0.6
    assert main(["inspect", str(small), "--samples", "5"]) == 0
    assert "23; per shard 0 to 13, median 10\nExamined    5 samples" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["inspect", "preview", "bench"])
def test_an_error_is_one_line_and_a_failure(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    photo_shard(tmp_path / "bad.tar", range(3), bad={1})
    for name, complaint in ("gone.tar", "no such file"), ("bad.tar", "'0001' is not an image"):
        assert main([command, name]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("gpuaug: ") and name in line and complaint in line
    with pytest.raises(SystemExit, match="2"):
        main([command, "bad.tar", "--size", "0"])
    assert len(capsys.readouterr().err.splitlines()) == 1


PHOTO = ("a.jpg", encode(photo(0)))
TWELVE_BITS = encode(Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)), "PNG")


@pytest.mark.parametrize(
    ("members", "advice", "option"),
    [
        ([PHOTO, ("a.seg.png", encode(photo(1), "PNG"))], "--image jpg", "--image jpg"),
        ([PHOTO, ("a.cls", b"cat")], "--label none", "--label none"),
        ([PHOTO, ("a.cls", b"1"), ("b.jpg", PHOTO[1])], "--label none", "--label none"),
        ([PHOTO, ("a.cls", "1".encode("utf-16"))], "--encoding", "--encoding utf-16"),
        ([("a.png", TWELVE_BITS)], "--value-range LOW HIGH", "--value-range 0 4095"),
    ],
    ids=["two images", "a name as the label", "a missing label", "UTF-16", "12 bits"],
)
def test_advice_names_options_that_work(tmp_path, capsys, members, advice, option):
    shard = str(write(tmp_path / "a.tar", tar(members)))
    assert main(["inspect", shard]) == 1
    printed = capsys.readouterr()
    assert advice in printed.out and advice in printed.err
    assert main(["inspect", shard, *option.split()]) == 0


@pytest.mark.parametrize("recipe", [[], ["--recipe", "imagenet_eval"]])
def test_preview_takes_a_value_range(tmp_path, recipe):
    shard = str(write(tmp_path / "a.tar", tar([("a.png", TWELVE_BITS)])))
    command = ["preview", shard, *recipe, "--count", "1", "-o", str(tmp_path / "a.png")]
    assert main(command) == 1
    assert main([*command, "--value-range", "0", "4095"]) == 0


def test_inspect_takes_shards_without_images(tmp_path, capsys):
    shard = str(write(tmp_path / "a.tar", tar([("a.txt", b"A text")])))
    assert main(["inspect", shard]) == 1
    assert "--image EXT (none if there is no image)" in capsys.readouterr().err
    assert main(["inspect", shard, "--image", "none"]) == 0


@pytest.mark.slow
def test_the_workers_of_index_end_when_it_is_killed():
    """They hold the pipe of its output open for as long as they live."""
    code = (
        "import os, signal; from gpuaug.cli.index import _in_processes\n"
        "with _in_processes(2, len, ['a', 'b']) as lengths:\n"
        "    print(sum(lengths), flush=True); os.kill(os.getpid(), signal.SIGKILL)"
    )
    done = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stdout) == (-9, b"2\n")


@pytest.mark.kernel
def test_doctor_checks_the_kernels_with_no_set_up():
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "gpuaug", "doctor"]
    output = subprocess.check_output(command, env=environment, text=True)
    assert re.findall(r"(\w+) +ok", output) == ["JPEG", *doctor.KERNELS]


@pytest.mark.kernel
def test_doctor_launches_every_kernel_that_there_is(monkeypatch):
    from gpuaug.kernels.choice import words

    kind = type(words)  # Compiled and interpreted kernels have no common base in Triton 3.5.
    launched, with_grid = set(), kind.__getitem__
    monkeypatch.setattr(
        kind,
        "__getitem__",
        lambda kernel, grid: launched.add(kernel.fn.__name__) or with_grid(kernel, grid),
    )
    assert main(["doctor"]) == 0
    code = "".join(path.read_text() for path in Path(gpuaug.__file__).parent.glob("kernels/*.py"))
    jitted = re.findall(r"@triton\.jit.*?\ndef (\w+)", code, re.DOTALL)
    assert launched == {name for name in jitted if re.search(rf"\b{name}\[", code)}


def test_doctor_fails_on_a_gpu_without_a_compiler(monkeypatch, capsys):
    monkeypatch.setattr(machine, "device", lambda name: torch.device(name or "cuda:0"))
    monkeypatch.setattr(cuda, "describe", str)
    monkeypatch.setattr(toolchain, "lack", lambda: "Install gcc")
    assert main(["doctor"]) == 1
    assert "Compiler    FAILED: Install gcc." in capsys.readouterr().out


@pytest.mark.kernel
def test_doctor_fails_on_a_wrong_kernel(monkeypatch, tmp_path, capsys):
    from gpuaug.kernels import resize

    plant(monkeypatch, tmp_path, resize, "resize", "1.5 * x - 2.5", "1.5 * x - 2.4")
    assert main(["doctor"]) == 1
    assert capsys.readouterr().err == "gpuaug: These checks failed: Bicubic.\n"
