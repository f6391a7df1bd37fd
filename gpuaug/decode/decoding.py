"""The decoding settings, and the decoder that they call for."""

from dataclasses import dataclass

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.decode.base import Decoder
from gpuaug.decode.decoded_cache import CachingDecoder
from gpuaug.decode.photos import PhotoDecoder
from gpuaug.decode.video.clip import Clip
from gpuaug.pixels.rgb import Converter


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Dataset's options for decoding, under the same names."""

    exif: bool | None
    max_pixels: int
    decode: str
    decoded_cache_size: int | str
    clip: Clip | None

    def __post_init__(self) -> None:
        checks.settle(
            self,
            exif=None if self.exif is None else checks.flag("exif", self.exif),
            max_pixels=checks.integer("max_pixels", self.max_pixels),
            decode=checks.choice("decode", self.decode, ("exact", "scaled")),
            decoded_cache_size=checks.byte_count("decoded_cache_size", self.decoded_cache_size),
        )
        if self.decoded_cache_size and self.scaled:
            raise SettingsError(
                'decode="scaled" cannot go with decoded_cache_size, which keeps photos at full '
                "size: a photo's pixels would depend on whether it is kept. Choose one."
            )

    @property
    def scaled(self) -> bool:
        return self.decode == "scaled"

    @property
    def turns(self) -> bool:
        """Whether EXIF is applied. With `exif=None` it is, but no target may depend on that."""
        return self.exif is not False

    def decoder(self, converter: Converter) -> Decoder:
        if self.clip:
            from gpuaug.decode.video.decoder import ClipDecoder  # PyAV is optional.

            return ClipDecoder(self.clip, converter, exif=self.turns, max_pixels=self.max_pixels)
        photos = PhotoDecoder(converter, exif=self.turns, max_pixels=self.max_pixels)
        if self.decoded_cache_size:
            return CachingDecoder(photos, int(self.decoded_cache_size))
        return photos
