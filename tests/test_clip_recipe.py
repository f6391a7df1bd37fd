"""recipes.clip, on shards as img2dataset writes them, and against open_clip's own loader."""

import json
import pickle
import threading
from collections import Counter
from functools import partial

import pytest
import torch
from PIL import ExifTags, Image

import gpuaug
from gpuaug import recipes
from gpuaug.cli import main
from tests.support import manual
from tests.support.hugging_face import import_or_skip
from tests.support.paths import ROOT
from tests.support.references import assert_same
from tests.support.shards import encode, picture, tar, write

PHOTOS = {
    name: encode(picture(number, 20, 27), form)
    for number, (name, form) in enumerate({"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}.items())
}
# By the sample's number: the members that differ from a good one's. None is a missing member.
FLAWS = {
    3: {"txt": b"", "json": b'{"caption": null}'},
    4: {"txt": b" \n", "json": b'{"caption": " "}'},
    5: {"txt": None, "json": b'{"url": "a"}'},
    9: {"jpg": b"<html>"},
    12: {"jpg": None},
    20: {"txt": b"caf\xe9", "json": b"{"},
}
GOOD = [f"photo {number}" for number in range(40) if number not in FLAWS]
LEVEL = 1 / 255 / 0.26  # Of 8 bits, after CLIP's Normalize.


def write_shard(path, numbers, flaws):
    members = []
    for number in numbers:
        caption = f"photo {number}"
        kind = list(PHOTOS)[number % 3]
        notes = json.dumps({"caption": caption, "short": None}).encode()
        own = {kind: PHOTOS[kind], "json": notes, "txt": caption.encode()} | flaws.get(number, {})
        members += [(f"{number:09d}.{n}", data) for n, data in own.items() if data is not None]
    path.with_suffix(".parquet").write_bytes(b"PAR1")
    stats = {"count": len(numbers) + 5, "successes": len(numbers), "failed_to_download": 5}
    path.with_name(f"{path.stem}_stats.json").write_text(json.dumps(stats))
    write(path, tar(members))
    return str(path)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """The last shard's downloads have all failed."""
    folder = tmp_path_factory.mktemp("web")
    for shard, numbers in enumerate([range(20), range(20, 40), []]):
        write_shard(folder / f"{shard:05d}.tar", numbers, FLAWS)
    return folder


def load(source, batch_size=4, tokenizer=None, **options):
    settings = {"size": 8, "device": "cpu", "threads": 1, "seed": 0, "on_error": "skip"}
    return recipes.clip(source, batch_size, tokenizer, **settings | options)


def captions(batches):
    return [text for batch in batches for text in batch["text"]]


def numbers_of(texts):
    return torch.tensor([[int(text.split()[1])] for text in texts])


def with_mask(texts):
    return numbers_of(texts), numbers_of(texts) > 0


@pytest.mark.parametrize(
    ("caption", "batch_size"),
    [("txt", 3), ("caption;txt", 16), ("json:caption", 16), ("json:long;short;caption", 16)],
)
def test_evaluation_has_each_good_sample_once_on_one_rank(web, monkeypatch, caption, batch_size):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    data = load(web, batch_size, train=False, caption=caption, fields="json")
    batches = list(data)
    assert captions(batches) == GOOD and data.num_samples == 40
    for batch in batches:  # Samples 3, 4 and 5 would make an empty one.
        assert 0 < len(batch["image"]) == len(batch["text"])
        assert [notes["caption"] for notes in batch["json"]] == batch["text"]


def test_evaluation_on_several_ranks_has_no_filler(web):
    ranks = [load(web, 8, train=False, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(text for data in ranks for text in captions(data)) == sorted(GOOD)


@pytest.mark.parametrize(
    ("number", "caption", "problem"),
    [
        (3, "txt", "its .txt is ''"),
        (5, "txt", "no .txt member, only .webp, .json"),
        (4, "json:caption", "no text as 'caption' in its .json, but ' '"),
        (5, "json:caption", r"no text as 'caption' in its .json, only as \['url'\]"),
    ],
)
def test_a_sample_without_a_caption_is_an_error_by_default(web, number, caption, problem):
    data = recipes.clip(gpuaug.Subset(web, [number]), 1, caption=caption, device="cpu")
    with pytest.raises(gpuaug.DataError, match=f"{number}' has no caption: {problem}.*skip"):
        list(data)


@pytest.mark.parametrize("num_samples", [None, 100])
@pytest.mark.parametrize("accum_freq", [1, 3])
def test_no_pair_comes_twice_in_a_step(web, num_samples, accum_freq):
    settings = {"num_samples": num_samples, "accum_freq": accum_freq, "shuffle": True}
    ranks = [list(load(web, 2, rank=rank, world_size=2, **settings)) for rank in (0, 1)]
    for first in range(0, len(ranks[0]) - accum_freq + 1, accum_freq):
        step = captions(batch for own in ranks for batch in own[first : first + accum_freq])
        assert len(set(step) & set(GOOD)) == len(step) == 4 * accum_freq


@pytest.mark.parametrize(
    ("settings", "batches"),
    [({}, 6), ({"num_samples": 25}, 5), ({"num_samples": 25, "accum_freq": 2}, 4)],
)
def test_the_counts_are_of_full_batches_on_all_ranks(web, settings, batches):
    data = load(web, 3, rank=1, world_size=2, **settings)
    assert (data.num_batches, data.num_samples) == (batches, 6 * batches)
    assert [len(batch["text"]) for batch in data] == [3] * batches


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_samples": 30, "weights": [0.5], "accum_freq": 2},
        {"num_samples": 9, "resample": True},
    ],
    ids=["laps", "weighted", "resampled"],
)
def test_an_epochs_number_or_a_state_is_enough_to_resume(web, settings):
    unbroken, by_epoch, by_state = (load(web, 6, numbers_of, **settings) for _ in range(3))
    first = list(unbroken)
    by_state.load_state_dict(unbroken.state_dict())
    second = list(unbroken)
    by_epoch.sampler.set_epoch(1)
    assert not torch.equal(first[0]["text"], second[0]["text"])
    for resumed in by_epoch, pickle.loads(pickle.dumps(by_state)):
        assert_same(list(resumed), second)


def test_a_streams_state_is_refused_where_laps_end_elsewhere(web):
    state = load(web, num_samples=16, accum_freq=2).state_dict()
    with pytest.raises(gpuaug.SettingsError, match="groups of 2"):
        load(web, num_samples=16).load_state_dict(state)


@pytest.mark.parametrize("weights", ["1::3", "0.01::0.03"])
def test_a_weight_says_how_often_a_sources_samples_come(tmp_path, weights):
    large = write_shard(tmp_path / "a.tar", range(12), {})
    small = write_shard(tmp_path / "b.tar", range(12, 16), {})
    seen = Counter(captions(load(f"{large}::{small}", weights=weights, num_samples=48)))
    assert seen == {f"photo {number}": 2 if number < 12 else 6 for number in range(16)}


def test_a_tokenizer_may_give_a_mask_too(web):
    (batch,) = load(gpuaug.Subset(web, [0, 1]), 2, with_mask, train=False, fields="txt")
    assert list(batch) == ["txt", "image", "text", "text_valid"]
    assert batch["txt"] == ["photo 0", "photo 1"]
    assert batch["text"].tolist() == [[0], [1]]
    assert batch["text_valid"].tolist() == [[False], [True]]


def test_photos_are_taken_as_they_are_stored(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    flaws = {0: {"jpg": encode(picture(0, 20, 27), "JPEG", exif=exif)}}
    (batch,) = load(write_shard(tmp_path / "a.tar", [0, 3], flaws), train=False)
    assert torch.equal(*batch["image"])


def test_the_loops_thread_does_not_tokenize(web):
    def thread_of(texts):
        return torch.tensor([[threading.get_native_id()]] * len(texts))

    (batch,) = load(gpuaug.Subset(web, [0, 1]), 2, thread_of)
    assert threading.get_native_id() not in batch["text"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tokenizer": "ViT-B-32"}, "get_tokenizer"),
        ({"tokenizer": dict.fromkeys}, "tensor of tokens, not a dict"),
        ({"tokenizer": lambda texts: torch.ones(1, len(texts[0]))}, "fixed length"),
        ({"caption": "json:"}, "caption must be"),
        ({"weights": "1::2", "num_samples": 8}, "2 weights"),
        ({"weights": "1,2", "num_samples": 8}, "weights must be"),
        ({"weights": "1", "num_samples": 8, "resample": True}, "no resample"),
        ({"weights": "1"}, "pass num_samples"),
        ({"train": False, "num_samples": 8}, "each sample once"),
        ({"num_samples": 4, "accum_freq": 2}, "no step"),
        ({"num_samples": 99, "accum_freq": 11}, "40 samples, and a step compares 44"),
    ],
)
def test_settings_that_cannot_work_are_refused(web, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        list(load(web, **settings))


def test_the_preview_undoes_clips_normalization(tmp_path):
    photo = encode(Image.new("RGB", (8, 8), (200, 30, 90)), "PNG")
    shard = write(tmp_path / "a.tar", tar([("0.png", photo), ("0.json", b'{"alt": "red"}')]))
    options = f"--recipe clip --caption json:alt --size 8 --device cpu -o {tmp_path}/a.png"
    assert main(["preview", str(shard), *options.split()]) == 0
    with Image.open(tmp_path / "a.png") as sheet:
        assert sheet.getpixel((140, 100)) == (200, 30, 90)


@pytest.fixture(scope="module")
def open_clip():
    import_or_skip("open_clip_train.data")
    return import_or_skip("open_clip")


@pytest.fixture(scope="module")
def simple_tokenizer(open_clip):
    return open_clip.get_tokenizer("ViT-B-32")


def both_loaders(flags, transform, tokenizer, *, is_train):
    """The DataInfo of open_clip's own function, and of the manual's in its place."""
    from open_clip.model_traits import ModelFamily, ModelTraits
    from open_clip_train import data, params

    args = params.parse_args(f"--batch-size 6 --workers 0 --device cpu {flags}".split())
    vars(args).update(world_size=1, variable_text=False)
    names = dict(vars(data))
    for block in manual.blocks((ROOT / "docs/start/switching.md").read_text()):
        if "def get_wds_dataset" in block.code:
            manual.run(block, names)
    assert names["get_wds_dataset"] is not data.get_wds_dataset
    traits = ModelTraits(ModelFamily.CLIP)
    given = {"is_train": is_train, "tokenizer": tokenizer, "model_traits": traits}
    return [f(args, transform, **given) for f in (data.get_wds_dataset, names["get_wds_dataset"])]


def hugging_face_tokenizer(open_clip, folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "photo", *map(str, range(40))]
    vocabulary = {word: number for number, word in enumerate(words)}
    import_or_skip("transformers").BertTokenizer(vocabulary).save_pretrained(folder)
    return open_clip.tokenizer.HFTokenizer(str(folder), context_length=8)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--json-text-key short;caption --text-attention-mask"])
def test_the_manuals_loader_evaluates_as_open_clips_does(
    open_clip, simple_tokenizer, web, tmp_path, flags
):
    tokenizer = hugging_face_tokenizer(open_clip, tmp_path) if flags else simple_tokenizer
    flags += f" --val-data {web}/{{00000..00002}}.tar"
    transform = open_clip.image_transform(16, is_train=False)
    infos = both_loaders(flags, transform, tokenizer, is_train=False)
    theirs, ours = (
        {
            name: torch.cat([batch[name] for batch in batches])
            for name in batches[0]
            if "__" not in name
        }
        for batches in (list(info.dataloader) for info in infos)
    )
    assert len(theirs["text"].unique(dim=0)) == len(GOOD)
    image = theirs.pop("image")
    torch.testing.assert_close(ours.pop("image"), image, rtol=0, atol=LEVEL)
    assert_same(ours, theirs)
    own = load(web, 40, size=16, train=False)
    torch.testing.assert_close(next(iter(own))["image"], image, rtol=0, atol=LEVEL)


@pytest.mark.slow
def test_the_manuals_loader_has_open_clips_counts_and_follows_its_epoch(
    open_clip, simple_tokenizer, web
):
    flags = f"--train-data {web}/{{00000..00002}}.tar --train-num-samples 20"
    transform = open_clip.image_transform(16, is_train=True)
    build = partial(both_loaders, flags, transform, simple_tokenizer, is_train=True)
    (theirs, unbroken), (_, resumed) = build(), build()
    for name in "num_batches", "num_samples":
        assert getattr(unbroken.dataloader, name) == getattr(theirs.dataloader, name)
    for epoch in 0, 1:
        unbroken.set_epoch(epoch)
        batches = list(unbroken.dataloader)
    resumed.set_epoch(1)
    assert_same(list(resumed.dataloader), batches)
    published = load(web, 6, size=16, num_samples=20)
    published.set_epoch(1)
    assert torch.equal(next(iter(published))["image"], batches[0]["image"])
