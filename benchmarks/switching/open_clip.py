"""open_clip's training loader, on shards as img2dataset writes them, with CLIP's tokenizer.

Photos have a shorter side of 256, and captions have 4 to 16 words, as the web's do. The words are
the tokenizer's own, with frequencies by Zipf's law. One in twenty is a code that it has to split.
"""

import inspect
import io
import json
from argparse import Namespace
from functools import partial
from itertools import cycle, islice

import numpy as np
import webdataset as wds
from PIL import Image

import gpuaug
from benchmarks import peers
from benchmarks.contenders import Batches

BATCH_SIZE = 64
_SIDE = 256


def prepare(options: Namespace) -> None:
    import open_clip

    options.tokenizer = open_clip.get_tokenizer("ViT-B-32")
    options.transform = open_clip.image_transform(224, is_train=True)
    words = [word[:-4] for word in options.tokenizer.encoder if word.endswith("</w>")]
    words = [word for word in words if word.isascii() and word.isalpha() and len(word) > 1]
    rng = np.random.default_rng(0)
    samples = peers.samples_of(options.paths)
    # Each worker needs a shard, and would decode and then drop what does not fill a batch.
    each = max(len(samples) // options.threads // options.batch_size, 1) * options.batch_size
    photos = cycle(samples)
    for shard in range(options.threads):
        with wds.TarWriter(str(options.folder / f"{shard:05d}.tar")) as writer:
            for number, sample in enumerate(islice(photos, each)):
                ranks = len(words) ** rng.random(rng.integers(4, 17))
                caption = " ".join(
                    words[int(rank) - 1] if rng.random() > 0.05 else rng.bytes(4).hex()
                    for rank in ranks
                )
                key = f"{shard:05d}{number:04d}"
                notes = json.dumps({"caption": caption, "key": key, "status": "success"}, indent=4)
                photo = resized(peers.photo(sample))
                writer.write({"__key__": key, "jpg": photo, "txt": caption, "json": notes.encode()})
    options.pattern = f"{options.folder}/{{00000..{options.threads - 1:05d}}}.tar"


def resized(photo: Image.Image) -> bytes:
    file = io.BytesIO()
    scale = _SIDE / min(photo.size)
    photo.resize([round(side * scale) for side in photo.size]).save(file, "JPEG", quality=95)
    return file.getvalue()


def ours(options: Namespace) -> Batches:
    with gpuaug.recipes.clip(
        options.pattern,
        options.batch_size,
        options.tokenizer,
        transform=options.transform,
        num_samples=10**9,
        on_error="skip",
        threads=options.threads,
        device="cpu",
        cache_dir=options.cache,
    ) as data:
        for batch in data:
            yield batch["text"]


def theirs(options: Namespace) -> Batches:
    from open_clip_train import data
    from open_clip_train.params import parse_args

    # Recent releases of webdataset mark each shard's end, which open_clip's reader does not expect.
    if "eof_value" in inspect.signature(data.tar_file_expander).parameters:
        data.tar_file_expander = partial(wds.tariterators.tar_file_expander, eof_value=None)
    flags = f"--train-num-samples {10**9} --batch-size {options.batch_size}"
    args = parse_args([*flags.split(), "--train-data", options.pattern])
    vars(args).update(workers=options.threads, world_size=1, persistent_workers=False)
    traits = Namespace(naflex_text_in_token_budget=False, variable_text=False)
    info = data.get_wds_dataset(
        args, options.transform, is_train=True, tokenizer=options.tokenizer, model_traits=traits
    )
    for batch in info.dataloader:
        yield batch["text"]
