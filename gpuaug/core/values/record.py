"""A sample as a source gives it: a key, and members named by their extension."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from gpuaug.core.errors import Fault

# Which members count as samples depends on this set, so adding to it needs a new index version.
_IMAGE_EXTENSIONS = """
    apng avif bmp dds dib gif heic heif ico image j2k jfi jfif jif jp2 jpe jpeg jpf jpg jpx jxl
    mpo pbm pcx pgm png pnm ppm psd qoi sgi tga tif tiff webp
"""
IMAGE_EXTENSIONS = frozenset(_IMAGE_EXTENSIONS.split())
VIDEO_EXTENSIONS = frozenset(("avi", "m4v", "mkv", "mov", "mp4", "webm"))
PICTURE_EXTENSIONS = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS
JPEG_START = b"\xff\xd8\xff"
# The first of these that a dataset's item has is its image, unless another is named like one.
ITEM_IMAGE_NAMES = ("img", "0")
# The first of these that an item has is its label, and also goes by the name "cls".
ITEM_LABEL_NAMES = ("label", "target", "1")
_MAX_SEARCHED = 16  # Names. With more, a table of them is quicker than a search for each.


def kind(name: str) -> str:
    """The last part of a member's name: "png" for "seg.png"."""
    return name.rpartition(".")[2]


# A file, an offset and a size. The file is a descriptor or, to be opened for the read, minus the
# address of a C string with its path, which the record keeps alive.
Extent = tuple[int, int, int]
# The same, and the signature that the tar header before those bytes must have, or UNCHECKED.
MemberExtent = tuple[int, int, int, int]

# A JPEG's seek index is smaller than it by this factor. That is 4.2%, which for an ImageNet photo
# holds a note for every 5 MCUs.
SEEK_INDEX_RATIO = 24


@dataclass(frozen=True, eq=False)
class RecordOrigin:
    """The dataset of a blend that a record is from. All records of that dataset share one."""

    dataset: str = ""
    subflavors: Mapping[str, Any] = field(default_factory=dict)


class Record(Mapping[str, Any]):
    """Maps "jpg", "cls" or "seg.png" to that member's bytes, which are read when asked for."""

    origin = RecordOrigin()  # Outside a blend.
    aliases: Mapping[str, str] = {}  # A second name of a member, to its stored name.
    unlabelled: Collection[str] = ()  # The members whose value says that there is no class.
    image_is_first = False  # Whether the first member is the image, whatever the others' names.
    lacks_objects = False  # Whether its "1" is torchvision's target of an image without objects.
    parsed_json: Mapping[str, Any] = {}  # By member, once a label, field or target needed it.

    def __init__(self, shard: str, key: str, names: tuple[str, ...], held: dict[int, Any]) -> None:
        """`shard` and `key` name the sample in errors.

        `held` has the members that are in memory, by their place in `names`. A subclass gives the
        others through `read`.
        """
        self.shard = shard
        self.key = key
        self.names = names
        self.held = held

    @property
    def subflavors(self) -> Mapping[str, Any]:
        return self.origin.subflavors

    @property
    def stored(self) -> "Record":
        """The record as the shard has it, before a field map hid members or added some."""
        return self

    def read(self, member: int) -> Any:
        """A member's content, by its place in `names`. Raises Fault if it cannot be read."""
        return self.held[member]

    def head(self, member: int, size: int) -> bytes | None:
        """Up to so many of a member's first bytes, or None, which says to `read` it."""
        return None

    def extents(self) -> Sequence[MemberExtent | None]:
        """For each member, where its bytes lie if native code may read them."""
        return [None] * len(self.names)

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        """Where the cache keeps a member's seek index, and whether that may be written."""
        return None

    def lose_seek_index(self) -> None:
        """Called when the seek index could not be written."""

    def about(self, member: int, fault: Fault) -> Fault:
        """A fault in a member's content, with its file's name if the key is another file's."""
        return fault

    def why_missing(self, name: str) -> Fault | None:
        """The fault of lacking this member, if the source knows more than that it is absent."""
        return None

    def label_member(self, name: str) -> str:
        """The member with the class number for `label=name`. It differs if `name` holds a name."""
        return name

    def label_option(self, name: str) -> str:
        """What to pass to take `name` as the label. Empty if the user has said to take none."""
        return f'label="{name}"'

    def place(self, name: str) -> int:
        """Where a member is in `names`."""
        if len(self.names) > _MAX_SEARCHED and (place := self._unique_places.get(name)) is not None:
            return place
        if self.names.count(name) > 1:
            raise Fault(f"has more than one .{name} member", "Pack it anew, each name once")
        return self.names.index(name)

    @cached_property
    def _unique_places(self) -> dict[str, int | None]:
        """Each member's place by its name, or None for a name that comes twice."""
        counts = Counter(self.names)
        return {name: i if counts[name] == 1 else None for i, name in enumerate(self.names)}

    def content(self, name: str) -> Any:
        """A member as the source holds it, which for an image may have more than 8-bit RGB."""
        member = self.place(name)
        return self.held[member] if member in self.held else self.read(member)

    def __getitem__(self, name: str) -> Any:
        if name in self:
            return self.content(name)
        # As in webdataset's samples.
        return {"__key__": self.key, "__url__": self.shard}[name]

    def __contains__(self, name: object) -> bool:
        return name in (self._unique_places if len(self.names) > _MAX_SEARCHED else self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self.names))

    def __len__(self) -> int:
        return len(set(self.names))


@dataclass(frozen=True, eq=False)
class Raster:
    """A decoded image that is not yet upright 8-bit RGB, which depends on ToRGB or on `exif`."""

    values: NDArray[Any]  # [height, width, 1 or 3]
    alpha: NDArray[Any] | None = None  # uint8 [height, width, 1]. The values are not premultiplied.
    white: int | None = 255  # The largest value of the declared depth, or None for its type's.
    inverted: bool = False  # Whether the lowest value is white.
    # Whether these 8 bits are what Pillow kept of 16. None if the image does not tell.
    narrowed: bool | None = False
    left_out: str = ""  # What else the file holds, as it continues "The sample has ...".
    orientation: int = 1  # By EXIF.
    is_turned: bool = False  # Whether Pillow has applied that already.

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape that the image has as RGB."""
        return self.values.shape[0], self.values.shape[1], 3
