"""Sorts a Dataset's flat options into `Settings`, which are frozen and check themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from types import SimpleNamespace
from typing import Any, Literal, TypeVar, cast

import torch

from gpuaug.cooking.cooker import Cooking
from gpuaug.core import checks
from gpuaug.core.errors import OnError, SettingsError, check_on_error
from gpuaug.core.system import cache
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import BatchStep
from gpuaug.core.values.layouts import Layout
from gpuaug.dataset.model_output import MODEL, OWN_OUTPUT, ModelOutput, targets_for_model
from gpuaug.dataset.shapes import check_plan_fits, check_several
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.video.clip import check_clip
from gpuaug.feeds.formats.opening import storage_options_of
from gpuaug.masks.base import Masks
from gpuaug.mixing.mix import Mix
from gpuaug.mixing.twins import as_mix
from gpuaug.order.base import Shuffling
from gpuaug.order.ranks import Ranks
from gpuaug.order.schedule import Batching
from gpuaug.order.seed import Seed
from gpuaug.pipeline.arranging import layout_fields
from gpuaug.pipeline.image_rows import GEOMETRY_FIELDS
from gpuaug.pipeline.prefetch import FILLERS
from gpuaug.pipeline.rendering import Placement, Rendering
from gpuaug.pipeline.targets import check_company, check_targets, target_names
from gpuaug.samples.label_reader import Label
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.samples.members import Members
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage.settings import Storage
from gpuaug.targets.base import Target
from gpuaug.transforms.geometric.crops import CenterCrop
from gpuaug.transforms.geometric.resizes import Resize
from gpuaug.transforms.plan import Plan, Transform
from gpuaug.transforms.processor import layout_for, processors_in

T = TypeVar("T")
OutputForm = str | Sequence[str] | Callable[[Batch], Any] | None

_FIELDS = "labels", "sample_keys", "valid", "fields", "epoch", "step"  # Of every batch.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A Dataset's options, checked and grouped by the part that uses them."""

    plan: Plan | None  # None with image=False.
    masks: Masks | None
    mix: Mix | None
    asked_mix: Any  # It may be another library's, which scripts change in place.
    asked_layout: Layout  # A processor in the transform may set one in its place.
    targets: Mapping[str, Target]
    image: str | Sequence[str] | Literal[False] | None
    label: Label
    encoding: str | None
    filler: str
    on_error: OnError
    output: OutputForm
    batching: Batching
    shuffling: Shuffling
    seed: Seed
    reading: Reading
    members: Members
    cooking: Cooking
    decoding: Decoding
    rendering: Rendering
    placement: Placement

    def __post_init__(self) -> None:
        checks.choice("filler", self.filler, FILLERS)
        check_on_error(self.on_error)
        if not (self.masks is None or isinstance(self.masks, Masks)):
            raise SettingsError(f"masks must be like gpuaug.MultiBlockMask(), not {self.masks!r}.")
        if self.mix and (not self.plan or self.label is None):
            raise SettingsError("mix blends images and labels, so not image=False or label=None.")
        several = bool(self.members.several)
        check_company(self.targets, self.plan, mixes=bool(self.mix), several_images=several)
        # The decoded cache is keyed by sample number, which these let stand for several images.
        if self.decoding.decoded_cache_size and self.shuffling.resample:
            raise SettingsError("resample=True cannot go with decoded_cache_size. Choose one.")
        if self.decoding.decoded_cache_size and self.cooking.enabled:
            raise SettingsError(
                "decoded_cache_size cannot go with cookers, collate, packing or provenance."
            )
        layout = self.rendering.layout
        if self.plan and layout:
            check_plan_fits(self.plan, layout)
        if self.plan and several:
            caches = bool(self.decoding.decoded_cache_size)
            check_several(self.image, self.plan, layout, caches=caches)
        if layout and self.batch_steps:
            if not self.asked_layout:
                raise SettingsError(
                    f"{'masks' if self.masks else 'mix'} needs one size for a whole batch, and the "
                    f"processor sets the layout {layout!r}, in which each image has its own. "
                    "Choose one."
                )
            raise SettingsError(
                f"{'masks' if self.masks else 'mix'} needs one size for a whole batch, and with a "
                "layout each image has its own. Leave out layout, and use a fixed size, or "
                "Bucketed with CropToBucket."
            )
        check_output(self.output, self.field_names)
        if self.output == MODEL:
            self._check_model_output()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """`options` has every argument of Dataset, by name."""
        given = SimpleNamespace(**options)
        has_images = given.image is not False
        if not has_images and (given.transform or given.masks or given.clip or given.layout):
            raise SettingsError(
                "image=False gives no images, so no transform, masks or clip, and no layout."
            )
        clip = check_clip(given.clip, given.decode, given.decoded_cache_size)
        batching, shuffling, seed = _order_of(given)
        plan = _plan_of(given.transform, given.dtype, warns=True)
        decoder = MemberDecoder(given.encoding, plan.converter)
        targets = targets_of(given.targets, given.output)
        decoding = from_options(Decoding, options)
        image = given.image if has_images else None
        members = Members(
            image, given.label, given.fields, bool(clip), decoder, target_names(targets)
        )
        frames = clip.frames if clip else None
        cooking = from_options(Cooking, options)
        is_default = image is None and members.labels.member in (None, "cls")
        return from_options(
            cls,
            options,
            plan=plan if has_images else None,
            mix=as_mix(given.mix),
            targets=targets,
            batching=batching,
            shuffling=shuffling,
            seed=seed,
            members=members,
            cooking=cooking,
            decoding=decoding,
            rendering=from_options(
                Rendering,
                options,
                frames=frames,
                batch_size=batching.batch_size,
                layout=layout_for(plan.steps, given.layout),
            ),
            placement=from_options(Placement, options),
            reading=reading_of(
                options,
                decoder=decoder,
                seek_index=checks.flag("seek_index", given.seek_index) and not clip,  # JPEGs only.
                videos=bool(clip),
                members=(*members.names, *target_names(targets)),
                plain=members.plain and is_default and not cooking.enabled,
                keeps_images=bool(decoding.decoded_cache_size),
            ),
        )

    @property
    def batch_steps(self) -> list[BatchStep]:
        return [step for step in (self.masks, self.mix) if step]

    @property
    def sizes_vary(self) -> bool:
        return bool(self.plan and (self.rendering.layout or self.plan.uses_bucket))

    @property
    def gives_offsets(self) -> bool:
        """Whether a batch has crop_offsets, which one of a fixed size has only on request."""
        return self.sizes_vary or "crop_offsets" in checks.items(self.output)

    @property
    def field_names(self) -> tuple[str, ...]:
        """The fields that a batch can give."""
        names = ["images", *_FIELDS, "original_sizes"] if self.plan else [*_FIELDS]
        if self.plan and self.plan.is_traceable:
            names += [*GEOMETRY_FIELDS, "crop_offsets"]
        if self.sizes_vary:
            names += ["sizes", *layout_fields(self.rendering.layout)]
        if self.targets:
            names.append("targets")
        names += [name for step in self.batch_steps for name in step.fields]
        if self.decoding.clip:
            names.append("frame_indices")
        return *names, *self.cooking.fields

    def shape_output(self, batch: Batch) -> Any:
        """A batch in the form that `output` asks for."""
        return shape_output(batch, self.model_output() if self.output == MODEL else self.output)

    def model_output(self) -> ModelOutput:
        """Ask only after a batch, which shows whether label="auto" finds labels in the data."""
        processors = processors_in(self.plan.steps) if self.plan else []
        detects = any(start.detects for start in processors)
        return ModelOutput(
            self.rendering.layout,
            self.targets,
            self.placement.device,
            labelled=self.members.labels.has_labels and not (detects and self.label == "auto"),
            hides_mask=not detects and any(start.layout for start in processors),
        )

    def _check_model_output(self) -> None:
        """Refuse the settings whose fields no model would get."""
        unnamed = {
            "masks": self.masks,
            "clip": self.decoding.clip,
            'layout="list"': self.rendering.layout == "list",
            "Views": self.plan and self.plan.listed,
            "provenance": self.cooking.provenance,
            "cookers without collate": self.cooking.enabled and not self.cooking.collate,
        }
        for name, is_given in unnamed.items():
            if is_given:
                raise SettingsError(f'output="model" has no keyword for {name}. {OWN_OUTPUT}')
        if self.mix:
            raise SettingsError(
                'output="model" cannot go with mix: transformers would take its soft labels for '
                "several labels, and use another loss. Pass output=lambda batch: "
                '{"pixel_values": batch.images, "labels": batch.labels}, and compute the '
                "cross_entropy yourself, in Trainer with compute_loss_func."
            )
        if self.members.names:
            raise SettingsError(
                'output="model" has no keyword for fields. Take numbers as targets={"input_ids": '
                "gpuaug.Values(torch.int64)}, or tokenize text in a collate= that returns a dict."
            )

    def plan_for(self, transform: Transform | None, *, warns: bool = False) -> Plan | None:
        if self.plan:
            return _plan_of(transform, self.rendering.dtype, warns=warns)
        if transform:
            raise SettingsError("image=False gives no images, so no transform.")
        return None

    def with_plan(self, plan: Plan) -> "Settings":
        """The plan's ToRGB also converts the images that fields and cookers are given."""
        decoder = MemberDecoder(self.encoding, plan.converter)
        return replace(
            self,
            plan=plan,
            reading=replace(self.reading, decoder=decoder),
            members=self.members.with_decoder(decoder),
            rendering=replace(self.rendering, layout=layout_for(plan.steps, self.asked_layout)),
        )


def from_options(kind: type[T], options: Mapping[str, Any], **others: Any) -> T:
    """A dataclass whose fields are `others`, and else the options of the same names.

    The field `asked_device` takes the option `device`, and so on.
    """
    names = {field.name: field.name.removeprefix("asked_") for field in fields(cast(Any, kind))}
    taken = {field: options[name] for field, name in names.items() if name in options}
    return kind(**taken | others)


def reading_of(options: Mapping[str, Any], **others: Any) -> Reading:
    """How the source is opened, by the options that Dataset and `survey` share."""
    given = SimpleNamespace(**options)
    storage_options = given.storage_options
    if storage_options is None and given.filesystem is None:
        storage_options = storage_options_of(given.source, given.root)
    storage = Storage(
        given.root,
        given.cache_size,
        options=storage_options,
        filesystem=given.filesystem,
        timeout=given.timeout,
        retries=given.retries,
    )
    return Reading(
        cache_dir=cache.folder(given.cache_dir),
        max_member_bytes=given.max_member_bytes,
        storage=storage,
        **others,
    )


def targets_of(targets: object, output: OutputForm) -> dict[str, Target]:
    checked = check_targets(targets)
    return targets_for_model(checked) if output == MODEL else checked


def check_output(output: OutputForm, names: Sequence[str]) -> None:
    if isinstance(output, str):
        names = [*names, MODEL]
    if not (output is None or callable(output)):
        for name in checks.items(output):
            checks.choice("A name in output", name, names)


def shape_output(batch: Batch, output: OutputForm) -> Any:
    if output is None:
        return batch
    if callable(output):
        return output(batch)
    return batch[output] if isinstance(output, str) else tuple(batch[name] for name in output)


def _order_of(given: SimpleNamespace) -> tuple[Batching, Shuffling, Seed]:
    ranks = Ranks(given.rank, given.world_size, given.group)
    offset = 0 if given.start_offset is None else given.start_offset
    batching = from_options(Batching, vars(given), start_offset=offset, ranks=ranks)
    shuffling = Shuffling(
        kind=given.shuffle,
        buffer=given.shuffle_buffer,
        reshuffle=given.reshuffle,
        resample=given.resample,
        samples_per_shard=given.samples_per_shard,
    )
    # With start_offset there is no state to tell the earlier run's seed.
    number = 0 if given.seed is None and given.start_offset is not None else given.seed
    kind = f"{batching.batch_size} {'shuffled' if shuffling.kind else 'in order'}"
    seed = Seed(number, ranks, kind, splits=ranks_share_laps(shuffling))
    seed.check_ranks_agree()
    return batching, shuffling, seed


def ranks_share_laps(shuffling: Shuffling) -> bool:
    """Whether the ranks divide one shuffled order, and so must agree on the seed and the epoch."""
    return bool(shuffling.kind) and not shuffling.resample


def _plan_of(transform: Transform | None, dtype: torch.dtype, *, warns: bool) -> Plan:
    steps = [Resize(256), CenterCrop(224)] if transform is None else transform
    return Plan(steps, as_levels=dtype == torch.uint8, warns=warns)
