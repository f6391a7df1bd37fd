"""Makes a shard's members of a parquet file's row."""

import base64
import datetime
import json
import re
from collections.abc import Sequence
from typing import Any

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.record import member_name

# By how files begin. A path may be missing or wrong: ImageNet has a PNG that is named .JPEG.
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "tiff": rb"II\*\0|MM\0\*",
    "avif": rb"....ftypavi[fs]",
    "mp4": rb"....ftyp(?:iso|mp4)",
    "npy": rb"\x93NUMPY",
}
_FORMAT = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_EXTENSION = re.compile(r"[a-z0-9]{1,8}")
_MAX_STEM_BYTES = 70  # With a key and an extension, within the 100 bytes of a name in a tar.


class RowPacker:
    def __init__(self, image: str, file_columns: Sequence[str], label: str | None) -> None:
        """`file_columns` hold files' bytes, and `image` is one of them."""
        self._image = image
        self._label = label
        self._stems = {column: _stem(column) for column in file_columns if column != image}
        if len(set(self._stems.values())) < len(self._stems):
            raise SettingsError(
                f"The columns {', '.join(self._stems)} would not all have different names as "
                "members of a shard. Rename them."
            )

    def members(self, row: dict[str, Any], label: int | None) -> dict[str, bytes]:
        """The row is used up."""
        data, path = _file(row.pop(self._image))
        if not data and path:
            raise Fault(
                f"has only a path in the column {self._image!r}",
                "Read such files with gpuaug.Files(paths, labels)",
            )
        if not data:
            raise Fault(f"has no image in the column {self._image!r}")
        members = {member_name(_extension(data, path)): data}
        if label is not None:
            members["cls"] = b"%d" % label
        elif self._label:
            del row[self._label]  # Or a Dataset would advise taking its -1 as the label.
        if path:
            row[f"{self._image}.path" if "path" in row else "path"] = path

        for column, stem in self._stems.items():
            data, path = _file(row.pop(column))
            if data is not None:
                members[f"{stem}.{_extension(data, path)}"] = data
            if path:
                row[f"{column}.path"] = path
        members["json"] = json.dumps(row, default=_as_text).encode()
        return members


def _file(cell: Any) -> tuple[bytes | None, str | None]:
    """The bytes and the path, from plain bytes or from Hugging Face's form."""
    return (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)


def _extension(data: bytes, path: str | None) -> str:
    if match := _FORMAT.match(data):
        return str(match.lastgroup)
    named = kind(path).lower() if path and "." in path else ""
    return named if _EXTENSION.fullmatch(named) else "bin"


def _stem(column: str) -> str:
    """Readers put a member's name in lower case, and DALI's index ends it at a space."""
    plain = re.sub(r"[^\w-]", "_", column.lower())
    return plain.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def _as_text(value: Any) -> str:
    """For what JSON has no form of."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)
