"""Writes the TIFFs and PNGs that Pillow cannot."""

import struct
import zlib

import numpy as np

_LONGS = 273, 279


def tiff(values, colours=1, *, order="<", planar=False, compressed=False, extra=(), **more):
    """Of a [height, width, bands] array. `more` are other tags, such as t258=[12]."""
    height, width, bands = values.shape
    stored = values.astype(values.dtype.newbyteorder(order))
    strips = [part.tobytes() for part in (np.moveaxis(stored, 2, 0) if planar else [stored])]
    strips = [zlib.compress(strip) if compressed else strip for strip in strips]
    tags = {
        256: [width],
        257: [height],
        258: [8 * values.itemsize] * bands,
        259: [8 if compressed else 1],
        262: [colours],
        273: np.cumsum([8, *map(len, strips)]).tolist()[:-1],
        277: [bands],
        278: [height],
        279: [len(strip) for strip in strips],
        284: [1 + planar],
        339: [1 + "uif".index(values.dtype.kind)] * bands,
    }
    tags |= {338: list(extra)} if extra else {}
    tags |= {int(name[1:]): value for name, value in more.items()}
    body = b"".join(strips)
    body += bytes(len(body) % 2)
    entries = b""
    for tag, numbers in sorted(tags.items()):
        kind, code = (4, "I") if tag in _LONGS else (3, "H")
        data = struct.pack(f"{order}{len(numbers)}{code}", *numbers)
        if len(data) > 4:
            body, data = body + data, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, kind, len(numbers)) + data.ljust(4, b"\0")
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(values, before=b"", after=b""):
    """Of a [height, width, bands] array, with these chunks before and after its pixels."""
    height, width, bands = values.shape
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[bands]
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, kind)
    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(values.dtype.newbyteorder(">")))
    pixels = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + pixels + chunk(b"IEND", b"")
