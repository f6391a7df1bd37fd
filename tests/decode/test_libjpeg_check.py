"""The fence around the native code: a libjpeg that is missing, wrong or laid out differently."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import gpuaug
from gpuaug.cli import main
from gpuaug.core.system import machine
from gpuaug.decode.jpeg import libjpeg, libjpeg_check
from gpuaug.decode.jpeg.header import parse_headers
from gpuaug.decode.jpeg.regions import decode_all
from tests.support.references import assert_same
from tests.support.shards import load

C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
CALLBACKS = []  # Native code has only their addresses, so this keeps them alive.
DO_NOTHING = C_FUNCTION(lambda *_: 0)
CROP = gpuaug.RandomResizedCrop(32, scale=(0.05, 0.5))


@pytest.fixture(autouse=True)
def unchecked():
    libjpeg_check._verdict.cache_clear()
    yield
    libjpeg_check._verdict.cache_clear()


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def replace(monkeypatch, name, wrapper):
    """Has `wrapper(real, first, second, third)` called in place of one of libjpeg's functions."""
    api = libjpeg.find()
    number = libjpeg.FUNCTIONS.index(name)
    real = C_FUNCTION(int(api[number]))
    planted = C_FUNCTION(lambda *arguments: wrapper(real, *arguments))
    api[number] = address(planted)
    CALLBACKS.append(planted)
    monkeypatch.setattr(libjpeg, "find", lambda: api)


def missing_function(monkeypatch):
    monkeypatch.setattr(libjpeg, "FUNCTIONS", (*libjpeg.FUNCTIONS, "jpeg_of_another_library"))


def other_error_manager(monkeypatch):
    """All of its fields lie 8 bytes later."""
    check = libjpeg._check_error_manager

    def check_shifted(std_error):
        check(lambda errors: std_error(ctypes.c_void_p(errors.value + 8)))

    monkeypatch.setattr(libjpeg, "_check_error_manager", check_shifted)


def wrong_pixel(monkeypatch):
    def read_scanlines(real, info, lines, count):
        rows = real(info, lines, count)
        ctypes.c_uint8.from_address(ctypes.c_int64.from_address(lines).value).value ^= 1
        return rows

    # Only the first JPEG gets this far. A damaged one would jump out through Python's frames.
    replace(monkeypatch, "jpeg_read_scanlines", read_scanlines)


def wrong_crop(monkeypatch):
    replace(monkeypatch, "jpeg_crop_scanline", lambda *_: 0)


def no_reduction(monkeypatch):
    def start_decompress(real, info, *_):
        ctypes.c_int.from_address(info + 72).value = 1
        return real(info, 0, 0)

    replace(monkeypatch, "jpeg_start_decompress", start_decompress)


def no_warnings(monkeypatch):
    def std_error(real, errors, *_):
        real(errors, 0, 0)
        ctypes.c_int64.from_address(errors + 8).value = address(DO_NOTHING)  # emit_message
        return 0

    replace(monkeypatch, "jpeg_std_error", std_error)


def exception(monkeypatch):
    monkeypatch.setattr(libjpeg_check, "decode_all", lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        (missing_function, "no libjpeg-turbo within reach .*jpeg_of_another_library"),
        (other_error_manager, "jpeg_error_mgr has an unknown layout"),
        (wrong_pixel, "pixels differ from Pillow's for a whole JPEG"),
        (wrong_crop, "pixels differ from Pillow's for a cropped JPEG"),
        (no_reduction, "refuses a reduced JPEG"),
        (no_warnings, "accepts a JPEG with missing data"),
        (exception, "raised ZeroDivisionError"),
    ],
)
def test_a_libjpeg_that_fails_the_check_is_not_used(synthetic, monkeypatch, caplog, plant, reason):
    expected = list(load(synthetic, transform=CROP))
    libjpeg_check._verdict.cache_clear()
    plant(monkeypatch)
    for _ in range(2):
        data = load(synthetic, transform=CROP, threads=3)
        assert_same(list(data), expected)
        assert data.stats()["seek_decodes"] == 0
    (warning,) = caplog.messages
    assert re.search(f"JPEGs are decoded whole.*{reason}", warning)


@pytest.mark.parametrize("offset", [48, 64, 68, 72])
def test_nothing_is_written_into_a_decompressor_with_another_layout(monkeypatch, offset):
    """Here a pointer lies where a field should, and setting that field would lead to a crash."""
    seen = []

    def read_header(real, info, *rest):
        result = real(info, *rest)
        ctypes.c_int.from_address(info + offset).value = 0x7F001230
        seen.append(ctypes.string_at(info, 160))
        return result

    def destroy(real, info, *rest):
        seen.append(ctypes.string_at(info, 160))
        return real(info, *rest)

    replace(monkeypatch, "jpeg_read_header", read_header)
    replace(monkeypatch, "jpeg_destroy_decompress", destroy)
    assert libjpeg_check.verdict().problem == "it refuses a whole JPEG"
    before, after = seen
    assert before == after


def test_pillows_libjpeg_is_checked_once_for_all_threads(monkeypatch, caplog):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)  # The program's own limit does not count.
    find = libjpeg.find
    found = []
    monkeypatch.setattr(libjpeg, "find", lambda: found.append(find()) or found[-1])
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda _: libjpeg_check.verdict(), range(8)))
    (api,) = found
    assert all(np.array_equal(verdict.api, api) for verdict in verdicts)
    assert not caplog.messages


def test_the_check_compiles_nothing_of_its_own(synthetic):
    list(load(synthetic, transform=CROP))
    assert len(decode_all.signatures) == len(parse_headers.signatures) == 1


def test_the_doctor_gives_the_reason(monkeypatch, capsys):
    monkeypatch.setattr(machine, "has_triton", lambda: False)  # Its kernels take long to check.
    wrong_crop(monkeypatch)
    assert main(["doctor", "--device", "cpu"]) == 0
    assert re.search("Decoder +simplejpeg.*for a cropped JPEG", capsys.readouterr().out)
