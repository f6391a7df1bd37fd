"""Describe shards or a blend: samples, weights, sizes, buckets, formats, labels and masks."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from statistics import mean, median_low
from typing import Any

import numpy as np

import gpuaug
from gpuaug.cli import options as shared
from gpuaug.core.errors import Fault
from gpuaug.core.progress import progress
from gpuaug.core.system import cache
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.layouts import Sizes
from gpuaug.core.values.record import PICTURE_EXTENSIONS, VIDEO_EXTENSIONS, kind
from gpuaug.decode.base import MAX_PIXELS
from gpuaug.decode.photos import open_picture
from gpuaug.decode.video import containers
from gpuaug.decode.video.clip import require_pyav
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.blends.leaves import Leaf, Node
from gpuaug.feeds.buckets.measuring import Measurer
from gpuaug.feeds.buckets.ratios import Chooser
from gpuaug.feeds.buckets.sorted_samples import SortedSamples
from gpuaug.pixels.rgb import Converter
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.samples.members import Members
from gpuaug.sources.base import Source
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.source import Shards
from gpuaug.transforms.to_rgb import converter_for

_MASK_STEPS = 200
_SHOWN = 5
_RESOLUTION = 1024  # Of the buckets that the examined samples are sorted into by default.
_OF_VIDEOS = "frames", "fps", "seconds"

_TREE_HEAD = f"{'Weight':>8}  {'Samples':>13}  {'Per epoch':>13}  Source"
_TREE_ROW = "{weight:>8.2%}  {samples:>13,}  {per_epoch:>13,}  {name}"


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_shards(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--samples", type=shared.positive, default=1000, help="to decode (default: 1000)")
    add("--all", action="store_true", help="decode every sample")
    add("--batch-size", type=shared.positive, default=128, help="for the masks (default: 128)")
    shared.add_masks(parser)
    about = "count all samples by bucket: a resolution such as 1024, or buckets such as 512x768"
    add("--buckets", nargs="+", type=_size, metavar="SIZE", help=about)
    about = "aspect_buckets' step, min_side and max_side (default: 64 256 2048)"
    add("--bucket-sides", nargs=3, type=shared.positive, metavar=("STEP", "MIN", "MAX"), help=about)


def _size(text: str) -> list[int]:
    sides = text.lower().split("x")
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f"must be like 1024 or 512x768, not {text!r}")
    return list(map(shared.positive, sides))


def run(options: argparse.Namespace) -> None:
    given = shared.source(options)
    reading = Reading(cache_dir=cache.folder(), seek_index=False)
    blended = Blended(given, reading) if isinstance(given, gpuaug.Blend) else None
    source = Shards(given, reading) if blended is None else blended
    image = None if options.image == "none" else options.image
    texts = image is None and (blended is not None or options.image == "none")
    decoder = MemberDecoder(options.encoding)
    of_images = Members(image, shared.label(options), (), decoder=decoder)
    of_videos = Members(image, shared.label(options), (), videos=True, decoder=decoder)
    for members in of_images, of_videos:
        members.labels.check_auto_label(source.member_names, all_taken=True)
    converter = converter_for([[shared.to_rgb(options)]])
    masks = _masks(options)
    bucketed = gpuaug.Bucketed(given, _buckets(options))
    counts, _, faults = source.scan(exact=True)
    total = sum(counts)
    if not total:
        raise gpuaug.Error(faults[0].problem if faults else f"{source}: there are no samples.")
    examined = total if options.all else min(options.samples, total)
    numbers = np.sort(np.random.default_rng(0).choice(total, examined, replace=False))
    shards = zip(source.paths, counts, strict=True)
    with Lifetime() as lifetime:
        lifetime.on_close(source.close_files)
        ahead = source.read_ahead(lifetime, iter(numbers.tolist()), lambda one: [one], examined)
        shown = progress(ahead, "Decoding", "sample", examined)
        found, sizes = _examine(source, of_images, of_videos, converter, shown, faults, texts)
    if options.buckets:
        members = of_videos if "frames" in found else of_images
        in_buckets = _count_all(bucketed, Measurer(reading, members, exif=True))
    else:
        chosen = Chooser(bucketed.buckets).choose(sizes)
        in_buckets = np.bincount(chosen, minlength=len(bucketed.buckets)).tolist()
    buckets = [
        {"height": height, "width": width, "samples": count}
        for (height, width), count in zip(bucketed.buckets, in_buckets, strict=True)
    ]
    tree = None if blended is None else _blend_tree(blended)
    report = {
        **({"blend": tree} if tree else {}),
        "shards": [{"path": path, "samples": count} for path, count in shards],
        "samples": total,
        "samples_per_shard": _spread(counts),
        "examined": examined,
        **found,
        "buckets": {"of": "all" if options.buckets else "examined", "counts": buckets},
        "masks": masks,
        "problems": [shared.for_command(fault.problem, "inspect") for fault in faults],
    }
    if "frames" in report or (texts and not report["formats"]):
        report["masks"] = None  # They are for images.
    print(json.dumps(report, indent=2, default=str) if options.json else _text(report))
    if faults:
        raise gpuaug.Error(f"Problems found: {len(faults):,}. The first: {faults[0].problem}")


def _buckets(options: argparse.Namespace) -> list[Any]:
    first, *others = listed = options.buckets or [[_RESOLUTION]]
    if others or len(first) > 1:
        return [(sides[0], sides[-1]) for sides in listed]
    limits = zip(("step", "min_side", "max_side"), options.bucket_sides or (), strict=False)
    try:
        return gpuaug.aspect_buckets(first[0], **dict(limits))
    except gpuaug.SettingsError as error:
        raise gpuaug.SettingsError(f"{error} Here, pass --bucket-sides STEP MIN MAX.") from None


def _count_all(bucketed: gpuaug.Bucketed, measure: Measurer) -> list[int]:
    """Each bucket's samples in an epoch. The sizes are kept, as a Dataset keeps them."""
    blend = Blended(gpuaug.Part(bucketed), measure.reading)
    blend.scan(exact=True)
    counts: list[int] = SortedSamples(blend, bucketed.buckets, measure).counts.tolist()
    return counts


def _examine(
    source: Source,
    of_images: Members,
    of_videos: Members,
    converter: Converter,
    numbers: Iterable[int],
    faults: list[gpuaug.DataError],
    texts: bool,
) -> tuple[dict[str, Any], Sizes]:
    """Decode these samples, and add to `faults`. With `texts`, a sample needs no image."""
    seen: dict[str, list[Any]] = defaultdict(list)
    for number in numbers:
        record = source.read(number)
        seen["members"] += record
        if texts and PICTURE_EXTENSIONS.isdisjoint(map(kind, record)):
            continue
        has_video = any(kind(name) in VIDEO_EXTENSIONS for name in record)
        chooser = of_videos if has_video else of_images
        try:
            data = record.read(chooser.image(record))
            facts = _video(data) if containers.demuxer(data) else _image(data, converter)
            facts |= {"bytes": len(data), "labels": chooser.labels.read(record)}
        except Fault as fault:
            faults.append(fault.at(record.shard, record.key))
            continue
        for name, value in facts.items():
            seen[name].append(value)
    labels = Counter(sorted(seen["labels"]))
    found = {
        **{name: dict(Counter(seen[name]).most_common()) for name in ("members", "formats")},
        **{name: _spread(seen[name]) for name in ("width", "height", "bytes")},
        **{name: _spread(seen[name]) for name in _OF_VIDEOS if seen[name]},
        "unlabelled": labels.pop(NO_LABEL, 0),
        "labels": dict(labels),
    }
    return found, np.array([seen["height"], seen["width"]], np.int64).T


def _image(data: bytes, converter: Converter) -> dict[str, Any]:
    picture = open_picture(data)
    height, width, _ = picture.pixels(converter).shape
    return {"formats": picture.format, "height": height, "width": width}


def _video(data: bytes) -> dict[str, Any]:
    """A video's codec, size and timing. Only its first and last frames are decoded."""
    require_pyav()
    from gpuaug.decode.video.decoder import Frames
    from gpuaug.decode.video.video import open_video

    with open_video(data, MAX_PIXELS) as video:
        count = len(video.times)
        span = float(video.times[-1])
        height, width = Frames(0, video, np.array([0, count - 1]), exif=True).size
    fps = (count - 1) / span if span else 0.0
    seconds = count / fps if fps else 0.0
    timing = {"frames": count, "fps": round(fps, 2), "seconds": round(seconds, 2)}
    return {"formats": video.codec, "height": height, "width": width, **timing}


def _masks(options: argparse.Namespace) -> dict[str, Any]:
    masks = gpuaug.MultiBlockMask(options.patch_size)
    context = []
    target = []
    share = []
    for step in range(_MASK_STEPS):
        batch = masks.sample(options.batch_size, options.size, step=step, device="cpu")
        context.append(batch.context_masks[0].shape[1])
        target.append(batch.target_masks[0].shape[1])
        share.append(float(batch.target_union.numpy().mean()))
    return {
        "patches": batch.target_union.shape[1],
        "batch_size": options.batch_size,
        "targets": masks.num_targets,
        "mean_context_patches": round(mean(context), 1),
        "mean_target_patches": round(mean(target), 1),
        "target_share": round(mean(share), 3),
    }


def _spread(values: Sequence[float]) -> dict[str, float] | None:
    return (
        {"min": min(values), "median": median_low(values), "max": max(values)} if values else None
    )


def _text(report: dict[str, Any]) -> str:
    def spread(name: str) -> str:
        found = report[name]
        return "{min:,} to {max:,}, median {median:,}".format(**found) if found else "unknown"

    def tally(name: str) -> str:
        return ", ".join(f"{key} {count:,}" for key, count in [*report[name].items()][:8]) or "none"

    labels = report["labels"]
    masks = report["masks"]
    classes = f"{len(labels):,} distinct, {min(labels)} to {max(labels)}" if labels else "none"
    missing = f"; {report['unlabelled']:,} samples have no label" if report["unlabelled"] else ""
    lines = [
        ("Shards", f"{len(report['shards']):,}"),
        ("Samples", f"{report['samples']:,}; per shard {spread('samples_per_shard')}"),
        ("Examined", f"{report['examined']:,} samples"),
        ("  Members", tally("members")),
        ("  Formats", tally("formats")),
        *((f"  {name.title()}", spread(name)) for name in ("width", "height", "bytes")),
        *((f"  {name.title()}", spread(name)) for name in _OF_VIDEOS if name in report),
        ("  Labels", classes + missing),
        *_bucket_lines(report["buckets"]),
        *(_mask_lines(masks) if masks else ()),
        *(("Problem", problem) for problem in report["problems"][:_SHOWN]),
    ]
    text = "\n".join(f"{name:<12}{value}" for name, value in lines)
    if "blend" in report:
        text = f"{_tree_text(report['blend'])}\n\n{text}"
    return text.encode(errors="backslashreplace").decode()


def _bucket_lines(buckets: dict[str, Any]) -> list[tuple[str, str]]:
    """A line for each bucket that gets samples, or for the examined ones just one in all."""
    counts = Counter({"{height}x{width}".format(**b): b["samples"] for b in buckets["counts"]})
    used = +counts
    if buckets["of"] == "all":
        head = f"{len(used):,} of {len(counts):,} get samples in an epoch; height x width"
        rows = ((f"  {name}", f"{n:>11,}  {n / used.total():6.1%}") for name, n in used.items())
        return [("Buckets", head), *rows]
    fullest = ", ".join(f"{name} {count:,}" for name, count in used.most_common(_SHOWN))
    more = f" and {len(used) - _SHOWN} more" if len(used) > _SHOWN else ""
    return [("  Buckets", f"{fullest}{more}; --buckets {_RESOLUTION} counts all")] if used else []


def _mask_lines(masks: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("Masks", f"{masks['patches']} patches, in batches of {masks['batch_size']}"),
        ("  Context", f"{masks['mean_context_patches']} patches on average"),
        ("  Targets", f"{masks['targets']} of {masks['mean_target_patches']} patches on average"),
        ("  Share", f"{masks['target_share']:.1%} of the patches are in a target"),
    ]


def _blend_tree(source: Blended) -> dict[str, Any]:
    """A scanned blend as a tree, with its effective weights."""
    amounts = dict(zip(source.tree.leaves(), source.amounts, strict=True))
    return _node(source.tree, amounts, sum(source.amounts, Fraction()))


def _node(node: Node, amounts: dict[Leaf, Fraction], total: Fraction) -> dict[str, Any]:
    leaves = list(node.leaves())
    amount = sum(amounts[leaf] for leaf in leaves)
    about: dict[str, Any] = {
        "name": node.leaf.name if node.leaf else str(node.part.source),
        "weight": float(amount / total),
        "samples": sum(len(leaf.kept) for leaf in leaves),
        "per_epoch": round(amount),
    }
    if node.leaf:
        origin = node.leaf.origin
        return about | {"subflavors": dict(origin.subflavors), "aux": list(origin.aux)}
    parts = [_node(child, amounts, total) for child in node.children]
    if len(parts) == 1 and parts[0]["name"] == about["name"]:  # A prepared folder.
        return parts[0]
    return about | {"parts": parts}


def _tree_text(tree: dict[str, Any]) -> str:
    return "\n".join([_TREE_HEAD, *_tree_lines(tree, 0)])


def _tree_lines(node: dict[str, Any], depth: int) -> Iterator[str]:
    notes = [f"{name}={value}" for name, value in node.get("subflavors", {}).items()]
    notes += (f"aux {name}" for name in node.get("aux", ()))
    name = "  " * depth + node["name"]
    if notes:
        name += f" ({', '.join(notes)})"
    yield _TREE_ROW.format_map(node | {"name": name})
    for part in node.get("parts", ()):
        yield from _tree_lines(part, depth + 1)
