"""Deep and transparent videos follow the rules for images."""

import io

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import ToRGB
from tests.support.shards import load, picture

av = pytest.importorskip("av")

GREY = np.asarray(picture(0, 16, 16))[..., 0]


def filmed(frames, given, stored, codec="ffv1", **settings):
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        stream = container.add_stream(codec, 10, width=16, height=16, pix_fmt=stored)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, given)))
        container.mux(stream.encode())
    return file.getvalue()


def reds(data, *steps):
    clip = gpuaug.Clip(2, 10)
    (batch,) = load(gpuaug.InMemory([data]), transform=steps, clip=clip, dtype=torch.uint8)
    return batch.images[0, 0].numpy()


def test_12_bits_in_16_need_a_range_and_a_dark_first_frame_does_not():
    wide = GREY.astype("u2")
    data = filmed([wide * 16] * 2, "gray16le", "gray16le")
    with pytest.raises(gpuaug.DataError, match=r"nearly black.*ToRGB\(value_range"):
        reds(data)
    assert (reds(data, ToRGB(value_range=(0, 255 * 16))) == GREY).all()
    fading_in = filmed([wide, wide * 257], "gray16le", "gray16le")
    assert (reds(fading_in) == [0 * GREY, GREY]).all()


@pytest.mark.parametrize(("stored", "codec"), [("bgra", "ffv1"), ("yuva420p", "libvpx-vp9")])
def test_a_drawing_on_a_transparent_ground_needs_a_background(stored, codec):
    frame = np.zeros((16, 16, 4), np.uint8)
    frame[4:12, 4:12, 3] = 255
    data = filmed([frame] * 2, "rgba", stored, codec)
    with pytest.raises(gpuaug.DataError, match=r"blank.*ToRGB\(background"):
        reds(data)
    assert ((reds(data, ToRGB(background=255)) < 128) == (frame[..., 3] > 0)).all()


def test_hdr_is_taken_as_it_is_only_on_request():
    data = filmed([GREY] * 2, "gray", "yuv444p10le", color_trc=16)
    with pytest.raises(gpuaug.DataError, match=r"HDR.*value_range=\(0, 1023\)"):
        reds(data)
    assert np.abs(reds(data, ToRGB(value_range=(0, 1023))) - GREY.astype(int)).max() <= 2
