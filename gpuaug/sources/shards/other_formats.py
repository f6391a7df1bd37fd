"""Names the files that are passed for shards by mistake, and says what to do with each."""

import re

from gpuaug.core.errors import Fault

_UNPACK = "Unpack it, and pass gpuaug.ImageFolder(folder) or run gpuaug pack"
_WRAP = "Pass a map-style dataset that reads it, or write its samples to tar shards"
_PACK = "Convert it, or its whole folder, with gpuaug pack INPUT OUT, and pass OUT"
_HUGGING_FACE = 'Pass datasets.load_dataset("arrow", data_files=path, split="train") as the source'
_IN_FOLDER = "Pass its folder as gpuaug.ImageFolder(folder)"

# By how they begin: what each is, and the advice.
_FORMATS = {
    rb"PAR1": ("a parquet file", _PACK),
    rb"ARROW1\0|\xff{4}..\0\0\x10\0\0\0": ("an Arrow file", _HUGGING_FACE),
    rb".{16}\xde\xc0\xef\xbe": ("an LMDB file", "Open it with gpuaug.Lmdb(path)"),
    rb"PK\x03\x04": ("a zip archive", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"\x04\x22\x4d\x18": ("an LZ4 file", "Decompress it with lz4 -d"),
    rb"\x89HDF\r\n": ("an HDF5 file", _WRAP),
    rb"\x93NUMPY": ("a NumPy array", _WRAP),
    rb"\x0a\x23\xd7\xce": ("an MXNet RecordIO file", _WRAP),
    rb"\xff\xd8\xff": ("a JPEG image", _IN_FOLDER),
    rb"\x89PNG\r\n": ("a PNG image", _IN_FOLDER),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the file with git lfs pull"),
}


def fault_of(head: bytes) -> Fault:
    """For a file that begins so, and is no tar."""
    for start, (name, advice) in _FORMATS.items():
        if re.match(start, head, re.DOTALL):
            return Fault(f"is {name}, not a tar archive", advice)
    return Fault(f"is not a tar archive: it begins with {head[:24]!r}", "Check what the file is")


def is_named(advice: str) -> bool:
    """Whether a fault with this advice is of a known format, which skipping would not read."""
    return any(advice == known for _, known in _FORMATS.values())
