"""Hugging Face's image processors as a transform, against the processors themselves."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import ToTensor, v2

import gpuaug
from tests.fixtures import make_processor_pickles
from tests.support import manual
from tests.support.hugging_face import import_or_skip
from tests.support.paths import ROOT
from tests.support.references import assert_same
from tests.support.replays import draw_geometry
from tests.support.shards import encode, load, picture, tar, write

slow = pytest.mark.slow

SIZES = [(35, 32), (32, 39), (21, 70), (90, 25), (28, 56), (47, 47), (64, 49), (33, 98)]
PHOTOS = [picture(number, *size) for number, size in enumerate(SIZES)]
SMALL = {"size": 32, "crop_size": 32}
EDGES = {"shortest_edge": 30, "longest_edge": 50}
QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|im_end|>", "<|video_pad|>"]
CASES = {
    "vit": ("ViT", {"size": {"height": 30, "width": 41}}),
    "clip": ("CLIP", SMALL),
    "padding crop": ("CLIP", {"size": 24, "crop_size": 31}),
    "only a crop": ("CLIP", {"do_resize": False, "crop_size": 36}),
    "unscaled": ("CLIP", {**SMALL, "do_rescale": False}),
    "unnormalized": ("CLIP", {**SMALL, "do_normalize": False}),
    "own factor": ("CLIP", {**SMALL, "rescale_factor": 1 / 127.5, "image_mean": 1.0}),
    "padded": ("CLIP", {"size": 24, "do_center_crop": False, "do_pad": True}),
    "siglip": ("Siglip", {"size": {"height": 32, "width": 32}, "resample": 1}),
    "dinov2": ("Bit", {"size": 37, "crop_size": 28, "resample": v2.InterpolationMode.BICUBIC}),
    "convnext": ("ConvNext", {"size": 32, "crop_pct": 0.9}),
    "large convnext": ("ConvNext", {"size": 384, "do_center_crop": True, "crop_size": 33}),
    "siglip2": ("Siglip2", {"patch_size": 4, "max_num_patches": 50}),
    "qwen2": ("Qwen2VL", {"min_pixels": 784, "max_pixels": 3000}),
    "qwen3": ("Qwen2VL", {"patch_size": 16, "size": {"shortest_edge": 4096, "longest_edge": 8192}}),
    "unmerged": ("Qwen2VL", {"patch_size": 4, "merge_size": 1, "temporal_patch_size": 1}),
    "detr": ("Detr", {"size": EDGES}),
    "boxed detr": ("Detr", {"size": {"max_height": 49, "max_width": 40}, "pad_size": (49, 49)}),
    "unpadded detr": ("Detr", {"size": {"height": 30, "width": 40}, "do_pad": False}),
}


@pytest.fixture(scope="module")
def transformers():
    return import_or_skip("transformers")


@pytest.fixture
def make(transformers):
    def made(model, form="Pil", **settings):
        return getattr(transformers, f"{model}ImageProcessor{form}")(**settings)

    return made


@pytest.fixture
def across_first(monkeypatch):
    """Pillow resizes in gpuaug's order, in which the CPU backend equals it."""
    resize = Image.Image.resize

    def in_order(image, size, *arguments, **options):
        middle = resize(image, (size[0], image.height), *arguments, **options)
        return resize(middle, size, *arguments, **options)

    monkeypatch.setattr(Image.Image, "resize", in_order)


def loader(transform, photos=PHOTOS, **settings):
    source = gpuaug.InMemory([np.asarray(photo) for photo in photos])
    settings = {"backend": "cpu", "output": "model", **settings}
    return load(source, len(photos), transform=transform, **settings)


def assert_as_processor(found, processor, photos=PHOTOS, levels=1e-3):
    wanted = dict(processor(photos, return_tensors="pt"))
    assert type(found) is dict
    found = dict(found)
    level = processor.rescale_factor if processor.do_rescale else 1
    level /= np.min(processor.image_std) if processor.do_normalize else 1
    pixels = found.pop("pixel_values"), wanted.pop("pixel_values")
    torch.testing.assert_close(*pixels, rtol=0, atol=levels * level)
    assert sorted(found) == sorted(wanted)
    for name in wanted:
        assert_same(found[name], wanted[name])


@slow
@pytest.mark.parametrize("case", CASES)
def test_a_batch_equals_that_of_the_pillow_form(make, across_first, case):
    model, settings = CASES[case]
    processor = make(model, **settings)
    assert_as_processor(next(iter(loader(processor))), processor)


@slow
@pytest.mark.parametrize("case", CASES)
def test_a_batch_is_within_two_roundings_of_the_torchvision_form(make, case):
    """torchvision's own weights are coarser than Pillow's, so each pass may round otherwise."""
    model, settings = CASES[case]
    processor = make(model, "", **settings)
    assert_as_processor(next(iter(loader(processor))), processor, levels=2.001)


@slow
@pytest.mark.kernel
@pytest.mark.parametrize("case", ["clip", "siglip2", "qwen2", "detr"])
def test_the_triton_backend_is_within_its_bound(make, across_first, case):
    model, settings = CASES[case]
    processor = make(model, **settings)
    found = next(iter(loader(processor, PHOTOS[:2], backend="triton", device=None)))
    found = {name: values.cpu() for name, values in found.items()}
    assert_as_processor(found, processor, PHOTOS[:2], levels=1.25)


@slow
def test_detr_has_the_sizes_of_transformers(make):
    edges = import_or_skip("transformers.image_transforms").get_size_with_aspect_ratio
    within = import_or_skip("transformers.image_utils").get_image_size_for_max_height_width
    shapes = np.random.default_rng(0).integers(30, 2000, (3000, 2)).tolist()
    for size, wanted in [
        (None, [edges(shape, 800, 1333) for shape in shapes]),
        ({"max_height": 600, "max_width": 700}, [within(shape, 600, 700) for shape in shapes]),
    ]:
        found = draw_geometry(make("Detr", size=size), shapes).sizes[:, 0].tolist()
        assert list(map(tuple, found)) == wanted


@slow
def test_detr_gets_no_class_number_of_an_image(make):
    processor = make("Detr", size=EDGES)
    (batch,) = load([(photo, 1) for photo in PHOTOS], 8, transform=processor, output="model")
    assert batch.keys() == processor(PHOTOS).keys()


@slow
@pytest.mark.parametrize("form", ["Pil", ""])
def test_transparent_and_grey_images_become_rgb_as_in_the_processor(make, tmp_path, form):
    clear = PHOTOS[0].convert("RGBA")
    clear.putalpha(picture(9, *SIZES[0]).convert("L"))
    photos = [clear, PHOTOS[0].convert("L"), PHOTOS[0].quantize(8)]
    members = [(f"{number}.png", encode(photo, "PNG")) for number, photo in enumerate(photos)]
    shard = write(tmp_path / "0.tar", tar(members))
    processor = make("CLIP", form, do_resize=False, crop_size=30)

    def first(*steps):
        return next(iter(load(shard, transform=[*steps, processor], output="model")))

    assert_as_processor(first(gpuaug.RandomHorizontalFlip(0)), processor, photos)
    photos[0] = Image.alpha_composite(Image.new("RGBA", clear.size, "black"), clear)
    assert_as_processor(first(gpuaug.ToRGB(background=0)), processor, photos)


@slow
def test_steps_before_a_processor_act_first(make, across_first):
    processor = make("CLIP", **SMALL)
    flipped = [photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for photo in PHOTOS]
    found = next(iter(loader(v2.Compose([v2.RandomHorizontalFlip(1), processor]))))
    assert_as_processor(found, processor, flipped)
    for step in v2.Resize((20, 45)), v2.RandomSolarize(100, 1):
        found = next(iter(loader([step, processor])))
        assert_as_processor(found, processor, list(map(step, PHOTOS)))


@slow
def test_a_crop_to_the_processors_size_stays_one_pass(make, caplog):
    crop = gpuaug.RandomResizedCrop(32)
    found = next(iter(loader([crop, make("ViT", size=32)], seed=0)))
    assert not caplog.records
    assert_same(found, next(iter(loader([crop, gpuaug.Normalize(0.5, 0.5)], seed=0))))


@slow
def test_a_processor_that_is_changed_or_replaced_is_followed(make, across_first):
    processor = make("CLIP", **SMALL)
    data = loader(processor)
    list(data)
    processor.size, processor.crop_size = 20, (16, 18)
    assert_as_processor(next(iter(data)), processor)
    data.transform = processor = make("Siglip2", patch_size=4, max_num_patches=50)
    list(data)
    processor.max_num_patches = 30
    assert_as_processor(next(iter(data)), processor)
    data.transform = processor = make("ViT", size=16)
    assert_as_processor(next(iter(data)), processor)


@slow
def test_a_copy_keeps_the_layout_and_needs_no_transformers(make, across_first):
    processor = make("Detr", size=EDGES)
    stored = pickle.dumps(loader(processor))
    assert b"transformers" not in stored
    assert_as_processor(next(iter(pickle.loads(stored))), processor)


def test_stored_steps_of_processors_draw_as_they_did():
    stored = pickle.loads(make_processor_pickles.FILE.read_bytes())
    assert [(steps, make_processor_pickles.drawn(steps)) for steps, _ in stored] == stored


@slow
def test_augment_takes_a_processors_layout(make, across_first):
    processor = make("Siglip2", patch_size=4, max_num_patches=50)
    augment = gpuaug.Augment(processor, backend="cpu")
    processor.max_num_patches = 30
    wanted = processor(PHOTOS, return_tensors="pt")
    for each in augment, pickle.loads(pickle.dumps(augment)):
        found = each(PHOTOS)
        torch.testing.assert_close(found.images, wanted.pixel_values)
        assert_same(found.patch_mask.int(), wanted.pixel_attention_mask)


@slow
@pytest.mark.parametrize("case", ["vit", "siglip2", "qwen2", "detr"])
def test_a_stand_in_has_the_same_keywords(make, case):
    model, settings = CASES[case]
    settings = {"transform": make(model, **settings), "output": "model", "device": "cpu"}
    real = next(iter(gpuaug.Dataset(gpuaug.InMemory([np.asarray(PHOTOS[0])], [1]), 1, **settings)))
    for kind in gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches:
        made_up = next(iter(kind(batch_size=1, **settings)))
        assert {k: (v.dtype, v.ndim) for k, v in made_up.items()} == {
            k: (v.dtype, v.ndim) for k, v in real.items()
        }


@slow
def test_a_whole_processor_stands_for_its_image_processor(transformers, make, across_first):
    inner = make("CLIP", **SMALL)
    tokenizer = transformers.CLIPTokenizer()
    assert_as_processor(next(iter(loader(transformers.CLIPProcessor(inner, tokenizer)))), inner)
    with pytest.raises(gpuaug.SettingsError, match=r"LlavaProcessor .* give its image_processor"):
        loader(transformers.LlavaProcessor(inner, tokenizer))
    with pytest.raises(gpuaug.SettingsError, match=r"max_num_patches=256, and .* has 64"):
        loader(transformers.Siglip2Processor(make("Siglip2", max_num_patches=64), tokenizer))


@slow
@pytest.mark.parametrize("name", ["Qwen2_5OmniProcessor", "Qwen3OmniMoeProcessor"])
def test_an_omni_processor_is_taken_with_the_settings_of_its_audio(
    transformers, make, across_first, name
):
    audio = transformers.WhisperFeatureExtractor()
    inner = make("Qwen2VL", **audio.to_dict())  # A checkpoint has one file for both.
    kinds = "image", "audio", "video", "vision_bos", "vision_eos", "audio_bos", "audio_eos"
    tokens = {f"{kind}_token": f"<{kind}>" for kind in kinds}
    tokenizer = transformers.Qwen2Tokenizer(extra_special_tokens=tokens)
    videos = transformers.Qwen2VLVideoProcessor()
    whole = getattr(transformers, name)(inner, videos, audio, tokenizer)
    assert_as_processor(next(iter(loader(whole))), inner)


@slow
@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("Beit", {}, "BeitImageProcessorPil cannot be fused: the known"),
        ("ViT", {"resample": v2.InterpolationMode.NEAREST}, "resample is 'nearest'"),
        ("RTDetr", {}, "RTDetrImageProcessorPil cannot be fused: the known"),
        ("ViT", {"resample": 5}, "resample is 'hamming'"),
        ("ViT", {"size": {"longest_edge": 32}}, "size is {'longest_edge': 32}"),
        ("ViT", {"do_center_crop": True}, "crop_size is None"),
        ("ViT", {"data_format": "channels_last"}, "data_format"),
        ("ViT", {"rescale_factor": 0}, "rescale_factor"),
        ("ConvNext", {"size": 32, "do_center_crop": True, "crop_size": 16}, "do_center_crop"),
        ("Detr", {"format": "coco_panoptic"}, "format"),
        ("Detr", {"do_convert_annotations": False}, "do_convert_annotations"),
    ],
)
def test_what_is_not_known_is_refused_by_name(make, model, settings, message):
    with pytest.raises(gpuaug.SettingsError, match=message):
        loader(make(model, **settings))


@slow
def test_an_unknown_setting_may_be_deleted(make):
    processor = make("ViT", size=16, trained_on="cats")
    with pytest.raises(gpuaug.SettingsError, match="`del` the image processor's trained_on"):
        loader(processor)
    del processor.trained_on
    assert next(iter(loader(processor)))["pixel_values"].shape[2:] == (16, 16)


@slow
def test_a_subclass_may_only_change_settings(transformers):
    class Small(transformers.ViTImageProcessorPil):
        size = 16

    class Own(Small):
        def resize(self, image, **options):
            return image

    assert next(iter(loader(Small())))["pixel_values"].shape[2:] == (16, 16)
    with pytest.raises(gpuaug.SettingsError, match="Own cannot be fused: it overrides resize"):
        loader(Own())


@slow
def test_what_cannot_go_with_a_processor_is_refused(make):
    detr = make("Detr", size=EDGES)
    loader(detr, layout=gpuaug.Padded())
    for transform, settings, message in [
        (detr, {"layout": gpuaug.Padded(multiple=32)}, "sets the layout .* cannot go with layout="),
        (detr, {"mix": gpuaug.Mix(2, mixup=1.0)}, "the processor sets the layout"),
        ([ToTensor(), detr], {}, "DetrImageProcessorPil cannot be fused: it takes 8-bit"),
        ([detr, detr], {}, "processor"),
    ]:
        with pytest.raises(gpuaug.SettingsError, match=message):
            loader(transform, **settings)


@slow
def test_processors_of_views_need_one_layout(make):
    views = gpuaug.Views([make("ViT", size=16)], [make("Siglip2", do_convert_rgb=False)])
    with pytest.raises(gpuaug.SettingsError, match="all views, and ViTImageProcessorPil has"):
        loader(views, output=None)


@slow
def test_every_example_of_the_manuals_page_runs_and_trains_qwen(
    transformers, make, across_first, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpuaug, "synthetic_shards", partial(gpuaug.synthetic_shards, samples=4))
    notes = b'{"boxes": [[4, 4, 20, 15]], "labels": [3]}'
    photos, captions = PHOTOS[:4], ["a", "ab", "bab", "b"]
    members = []
    for number, (photo, caption) in enumerate(zip(photos, captions, strict=True)):
        files = {"png": encode(photo, "PNG"), "json": notes, "txt": caption.encode()}
        members += [(f"{number}.{name}", content) for name, content in files.items()]
    write(tmp_path / "annotated.tar", tar(members))
    tokenizer = transformers.Qwen2Tokenizer({"<|endoftext|>": 0, "a": 1, "b": 2}, [])
    tokenizer.add_tokens(QWEN_TOKENS, special_tokens=True)
    videos = transformers.Qwen2VLVideoProcessor()
    qwen = transformers.Qwen2VLProcessor(make("Qwen2VL"), tokenizer, videos)
    names = {"tokenizer": tokenizer, "qwen": qwen}
    for block in manual.blocks((ROOT / "docs" / "tasks" / "processors.md").read_text()):
        manual.run(block, names)
    assert sorted(next(iter(names["pairs"]))) == ["attention_mask", "input_ids", "pixel_values"]
    assert next(iter(names["scenes"]))["labels"][0]["class_labels"].tolist() == [3]

    settings = {"transform": qwen, "fields": "txt", "output": names["qwen_inputs"]}
    found = next(iter(load("annotated.tar", 4, **settings)))
    texts = [f"<|vision_start|><|image_pad|><|vision_end|>{own}<|im_end|>" for own in captions]
    wanted = dict(qwen(images=photos, text=texts, padding=True, return_tensors="pt"))
    torch.testing.assert_close(found, {**wanted, "labels": found["labels"]})
    assert found["labels"][1][found["labels"][1] >= 0].tolist() == [3, 5, 1, 2, 6]

    rope = {"rope_type": "default", "mrope_section": [1, 1, 2]}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 8}
    text = {**sizes, "num_attention_heads": 2, "num_key_value_heads": 2, "rope_parameters": rope}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 16, "num_heads": 2}
    config = transformers.Qwen2VLConfig(text_config=text, vision_config=vision, image_token_id=4)
    model = transformers.Qwen2VLForConditionalGeneration(config)
    model(**found).loss.backward()
    assert model.model.visual.patch_embed.proj.weight.grad.any()


def test_a_processor_of_transformers_4_is_refused():
    older = type("CLIPImageProcessorFast", (), {"__module__": "transformers.models.clip"})
    with pytest.raises(gpuaug.SettingsError, match=r"too old\. Upgrade transformers"):
        loader(older())


@pytest.mark.parametrize(
    ("rounding", "cut", "padded"), [("round", 2, 1), ("floor", 1, 2), ("trunc", 1, 1)]
)
def test_a_centre_crop_rounds_its_offset_as_told(rounding, cut, padded):
    photo = np.asarray(picture(0, 11, 5))
    crop = gpuaug.CenterCrop(8, fill=(1, 2, 3), rounding=rounding)
    wanted = np.full((8, 8, 3), (1, 2, 3))
    wanted[:, padded : padded + 5] = photo[cut : cut + 8]
    found = gpuaug.Augment(crop, dtype=torch.uint8, backend="cpu")([photo])
    assert np.array_equal(found[0].permute(1, 2, 0), wanted)
