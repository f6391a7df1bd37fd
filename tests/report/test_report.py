"""The GPU report tells the truth, and loses nothing when a part or the whole is cut off."""

import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import gpu_report
from benchmarks.gpu_report import Part
from tests.conftest import GPU


def part(title, code, seconds=60):
    return Part(title, ["-c", code], seconds)


def verdicts(path):
    return re.findall(r"^## (.+?): (passed|FAILED|CUT OFF)", path.read_text(), re.MULTILINE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.md"


@pytest.fixture
def main(path, monkeypatch):
    """The command, for parts of the test's own, as if there were a GPU."""

    def call(parts, *arguments):
        monkeypatch.setattr(gpu_report, "parts", lambda *_: parts)
        gpu_report.main([*arguments, "--output", str(path)])

    monkeypatch.setattr(gpu_report.cuda, "gpu_count", lambda: 1)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return call


def test_a_part_that_fails_fails_the_report_and_the_next_still_runs(main, path):
    with pytest.raises(SystemExit, match="A part failed"):
        main([part("Bad", "raise SystemExit('planted')"), part("Good", "print('fine')")])
    assert verdicts(path) == [("Bad", "FAILED"), ("Good", "passed")]
    assert "planted" in path.read_text() and "fine" in path.read_text()


def test_a_result_is_written_before_the_next_part_begins(main, path):
    check = f"assert '## First: passed' in open({str(path)!r}).read()"
    main([part("First", ""), part("Second", check)])
    assert verdicts(path) == [("First", "passed"), ("Second", "passed")]


def test_a_named_part_replaces_only_its_own_section(main, path):
    table = "```\n## Not a part: passed\n\n```"
    main([part("One thing", "print('old')"), part("Other", f"print({table!r})")])
    main([part("One thing", "print('new')"), part("Other", "raise SystemExit(1)")], "one-thing")
    text = path.read_text()
    assert "new" in text and "old" not in text and table in text
    assert text.count("## One thing: passed") == text.count("## Other: passed") == 1
    main([part("Only", "")])
    assert verdicts(path) == [("Only", "passed")]


@pytest.mark.parametrize("deaf", [False, True], ids=["stops", "must be killed"])
def test_a_part_that_is_out_of_time_keeps_its_output(path, monkeypatch, deaf):
    code = f"""
import signal, sys, time
def stop(*_):
    sys.exit("last words")
signal.signal(signal.SIGINT, signal.SIG_IGN if {deaf} else stop)
print("so far")
time.sleep(600)
"""
    wait = subprocess.Popen.wait

    def wait_until_it_has_printed(process, timeout=None):
        while "so far" not in path.read_text():
            assert process.poll() is None
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", wait_until_it_has_printed)
    monkeypatch.setattr(gpu_report, "STOP_SECONDS", 0 if deaf else 600)
    assert not gpu_report.write([part("Slow", code, seconds=0)], path)
    assert "## Slow: FAILED (out of time)" in path.read_text()
    assert "so far" in path.read_text()
    assert ("last words" in path.read_text()) != deaf


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["ended", "killed"])
def test_a_report_that_is_cut_off_keeps_all_output_for_the_next_run(main, path, number):
    cut = f"import os; print('so far'); os.kill(os.getppid(), {int(number)})"
    script = f"""
from benchmarks import gpu_report
from benchmarks.gpu_report import Part
gpu_report.cuda.gpu_count = lambda: 1
gpu_report.parts = lambda *_: {[part("First", ""), part("Second", cut), part("Third", "")]}
gpu_report.main(["--output", {str(path)!r}])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=gpu_report.ROOT).returncode
    assert verdicts(path) == [("First", "passed"), ("Second", "CUT OFF")]
    main([part("Third", "")], "third")
    assert verdicts(path) == [("First", "passed"), ("Second", "CUT OFF"), ("Third", "passed")]
    assert "so far" in path.read_text()


@pytest.mark.parametrize("names", [[], ["tests"]])
@pytest.mark.parametrize("share", [0.5, 1])
def test_time_that_is_left_passes_on_and_all_ends_within_ten_minutes(
    main, monkeypatch, names, share
):
    clock, limits = [0.0], []

    def run(part, output, seconds, variables):
        assert seconds >= part.seconds
        limits.append(clock[0] + seconds)
        clock[0] += share * seconds
        return "passed"

    monkeypatch.setattr(gpu_report, "run", run)
    monkeypatch.setattr(gpu_report, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    main(gpu_report.parts(None), *names)
    assert 9 * 60 < limits[-1] < 10 * 60 - gpu_report.STOP_SECONDS


def test_the_parts_get_only_the_start_of_a_large_dataset(main, path, small, monkeypatch):
    monkeypatch.setattr(gpu_report, "SHARD_BYTES", (small / "small-0.tar").stat().st_size)
    code = "import glob, os; print('tars', len(glob.glob(os.environ['GPUAUG_TEST_SHARDS'] + '/*')))"
    main([part("Part", code)], "--shards", str(small))
    assert "tars 1" in path.read_text()


def test_a_part_that_is_slow_to_stop_leaves_the_next_its_share(path, monkeypatch):
    clock, given = [0.0], []

    def run(part, output, seconds, variables):
        given.append(seconds)
        clock[0] += seconds + 15 * (part.title == "Slow")
        return "passed"

    monkeypatch.setattr(gpu_report, "run", run)
    monkeypatch.setattr(gpu_report, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    gpu_report.write([part("Slow", "", 20), part("Short", "", 15), part("Last", "", 90)], path)
    assert given == [20, 15, 75]


def test_a_rehearsal_hides_the_gpu_and_cannot_pass_for_a_measurement(main, path, small):
    code = "import os; print(*map(os.environ.get, ['GPUAUG_TEST_SHARDS', 'CUDA_VISIBLE_DEVICES']))"
    main([part("Part", code)], "part", "--rehearse", "--shards", os.path.relpath(small))
    assert verdicts(path) == [("Part (rehearsed on the CPU)", "passed")]
    shards = path.read_text().splitlines()[-2]
    assert os.path.isabs(shards) and small.samefile(shards)  # noqa: PTH117


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["other"], "no part 'other'. The parts are one-thing"),
        (["--shards", "nowhere"], "nowhere: no such file"),
    ],
)
def test_bad_options_are_refused_and_leave_the_last_report(main, path, arguments, complaint):
    path.write_text("the last")
    with pytest.raises(SystemExit, match=complaint):
        main([part("One thing", "")], *arguments)
    assert path.read_text() == "the last"


@pytest.mark.skipif(GPU, reason="there is a GPU")
def test_without_a_gpu_there_is_no_report(path):
    with pytest.raises(SystemExit, match="no GPU"):
        gpu_report.main(["--output", str(path)])
    assert not path.exists()
