"""transformers' Trainer with TrainerMixin, against plain loops and uninterrupted runs."""

import gc
import json
import math
import pickle
import shutil
import subprocess
import sys
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gpuaug
from tests.support import manual
from tests.support.hugging_face import import_or_skip
from tests.support.paths import ROOT
from tests.support.shards import picture
from tests.support.trainers import (
    PIXELS,
    Detector,
    Probe,
    evaluations,
    numbered,
    trained,
    trainer,
    vit,
    with_boxes,
)

pytestmark = pytest.mark.slow

EVERY_STEP = {"save_strategy": "steps", "save_steps": 1}
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255


@pytest.fixture(autouse=True)
def transformers(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)  # Each `train` would spend 0.3 s in it.
    import_or_skip("transformers.trainer")
    from accelerate.state import AcceleratorState, GradientState

    yield sys.modules["transformers"]
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def labels_of(data, epochs=2):
    return [label for _ in range(epochs) for batch in data for label in batch["labels"].tolist()]


def refused(words):
    return pytest.raises(gpuaug.SettingsError, match=words)


def check_predictions(output, numbers):
    numbers = torch.tensor(list(numbers))
    with torch.no_grad():
        logits = vit()(IMAGES[numbers]).logits
    assert output.label_ids.tolist() == numbers.tolist()
    np.testing.assert_allclose(output.predictions, logits, atol=1e-3)
    loss = torch.nn.functional.cross_entropy(logits, numbers).item()
    assert output.metrics["test_loss"] == pytest.approx(loss, rel=1e-4)


def check_evaluations(found):
    for samples in 1, 7, 11:
        check_predictions(found[samples], range(samples))
    check_predictions(found["whole on each"], range(7))

    labels, losses, is_last = zip(*found["calls"], strict=True)
    assert list(chain(*labels)) == list(range(7))
    assert losses == tuple(map(len, labels))
    assert is_last == (False,) * (len(labels) - 1) + (True,)

    boxes = found["boxes"]
    rows = [label["boxes"].tolist() for batch in boxes.label_ids for label in batch]
    assert rows == [[[n] * 4] * (n + 1) for n in range(7)]
    means = np.concatenate([layers[2]["means"] for _, layers in boxes.predictions])
    np.testing.assert_allclose(means, IMAGES[:7].mean((1, 2, 3)), atol=1e-5)
    assert boxes.metrics["test_loss"] == pytest.approx(3)


def test_one_rank_counts_each_sample_once(tmp_path):
    check_evaluations(evaluations(tmp_path))


def test_several_ranks_count_each_sample_once_and_resume_on_any_number(tmp_path):
    command = [sys.executable, "-m", "tests.support.trainers", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, timeout=500)
    order = labels_of(numbered(13, 6, seed=0))  # Rank 0's seed.
    for size in 2, 3:
        folder, rows = tmp_path / str(size), 6 // size
        for rank in range(size):
            found = pickle.loads((folder / f"{rank}.pickle").read_bytes())
            check_evaluations(found)
            seen, weights = found["whole"]
            assert seen[:rows] == order[rank * rows :][:rows]
            assert found["resumed"] == (seen[2 * rows :], weights)
        alone = trainer(tmp_path, numbered(13, 6))
        assert trained(alone, folder / "checkpoint-2")[0] == order[12:]


def test_a_skipped_samples_substitute_is_not_evaluated(tmp_path):
    items = [(b"no image" if n in (1, 4, 5) else PIXELS[n], n) for n in range(7)]
    options = {"transform": [], "shuffle": False, "on_error": "skip", "output": "model"}
    data = gpuaug.Dataset(items, 2, **options)
    check_predictions(trainer(tmp_path, model=vit()).predict(data), [0, 2, 3, 6])


def test_a_substitutes_patches_are_not_evaluated(tmp_path):
    class Counter(torch.nn.Module):
        def forward(self, pixel_values, image_grid_thw, labels):
            means = [own.mean() for own in pixel_values.split(image_grid_thw.prod(1).tolist())]
            return {"loss": labels.float().mean(), "means": torch.stack(means)}

    items = [(np.full((4, 4 * n + 4, 3), 51 * n, np.uint8), n) for n in range(4)]
    items[1] = b"no image", 1
    options = {"transform": [], "shuffle": False, "on_error": "skip", "output": "model"}
    data = gpuaug.Dataset(items, 4, layout=gpuaug.Patches(2, merge=2), **options)
    output = trainer(tmp_path, model=Counter()).predict(data)
    np.testing.assert_allclose(output.predictions, [0, 0.4, 0.6], atol=1e-5)


def test_evaluation_sets_of_both_kinds_are_evaluated_in_training(tmp_path):
    def total(prediction):
        return {"total": prediction.label_ids.sum()}

    plain = [{"pixel_values": IMAGES[n], "labels": n} for n in range(5)]
    sets = {"ours": numbered(7, 3, shuffle=False), "plain": plain}
    for train in numbered(5), plain:
        options = {"eval_strategy": "steps", "eval_steps": 1, "per_device_train_batch_size": 2}
        run = trainer(tmp_path, train, sets, metrics=total, **options)
        assert sorted(trained(run)[0]) == sorted([*range(5)] * 2)
        for name, expected in ("eval_ours_total", 21), ("eval_plain_total", 10):
            assert [log[name] for log in run.state.log_history if name in log] == [expected] * 6


def test_seq2seq_trainer_generates_for_each_sample(transformers, tmp_path):
    class Mixed(gpuaug.TrainerMixin, transformers.Seq2SeqTrainer):
        pass

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": 32, "initializer_range": 1.0}
    text = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=31)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        vit().config, text, decoder_start_token_id=0, pad_token_id=31
    )
    model = transformers.VisionEncoderDecoderModel(config).eval()
    args = transformers.Seq2SeqTrainingArguments(
        str(tmp_path), use_cpu=True, predict_with_generate=True, generation_max_length=3
    )
    data = numbered(
        5, shuffle=False, output=lambda b: {"pixel_values": b.images, "labels": b.labels[:, None]}
    )
    output = Mixed(model, args).predict(data)
    assert output.label_ids[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert output.predictions[:, :3].tolist() == model.generate(IMAGES[:5], max_length=3).tolist()


@pytest.mark.parametrize(
    ("own", "theirs", "rows_after"),
    [
        ({}, {}, [2, 4, 6, 8, 9, 11, 13, 15, 17, 18]),
        ({}, {"gradient_accumulation_steps": 2}, [4, 8, 9, 13, 17, 18]),
        ({}, {"max_steps": 7}, [2, 4, 6, 8, 9, 11, 13]),
        ({"steps_per_epoch": 3}, {"gradient_accumulation_steps": 2}, [4, 6, 10, 12]),
        (
            {"steps_per_epoch": math.inf},
            {"max_steps": 2, "gradient_accumulation_steps": 3},
            [6, 12],
        ),
    ],
    ids=["epochs", "accumulation", "max_steps", "stream", "endless"],
)
def test_a_resumed_run_is_the_same_and_reads_nothing_twice(tmp_path, own, theirs, rows_after):
    own = own | {"transform": gpuaug.RandomResizedCrop(8)}
    seen, weights = trained(trainer(tmp_path, numbered(9, **own), **theirs, **EVERY_STEP))
    plain = numbered(9, seed=42, **own)
    batches = islice(chain(plain, plain), 10)
    assert seen == [label for batch in batches for label in batch["labels"].tolist()][: len(seen)]
    assert len(seen) == rows_after[-1]
    for step, rows in enumerate(rows_after[:-1], 1):
        data = numbered(9, **own)
        run = trainer(tmp_path, data, seed=step, **theirs)
        assert trained(run, tmp_path / f"checkpoint-{step}") == (seen[rows:], weights)
        assert data.stats()["samples"] == len(seen) - rows


def test_a_run_resumes_with_half_the_batch_and_twice_the_accumulation(tmp_path):
    seen, _ = trained(trainer(tmp_path, numbered(13, 4), **EVERY_STEP))
    run = trainer(tmp_path, numbered(13, 2), gradient_accumulation_steps=2)
    assert trained(run, tmp_path / "checkpoint-2")[0] == seen[8:]
    with refused("had 4 optimizer steps.*now has 7.*ignore_data_skip"):
        trained(trainer(tmp_path, numbered(13, 2)), tmp_path / "checkpoint-2")


def test_packs_resume_and_start_again(tmp_path):
    def packed():
        return gpuaug.Dataset(
            [{"n": n} for n in range(30)],
            2,
            image=False,
            label=None,
            cookers=[gpuaug.Cooker(lambda sample, context: {"n": sample["n"]})],
            packing=gpuaug.Packing(4, group=lambda _: [[0, 1], [2, 3]], merge=lambda own: own[0]),
            steps_per_epoch=3,
            collate=lambda rows: {
                "labels": torch.tensor([row["n"] for row in rows]),
                "pixel_values": torch.ones(len(rows), 192),
            },
            output="model",
        )

    run = trainer(tmp_path, packed(), **EVERY_STEP)
    seen, _ = trained(run)
    assert trained(run)[0] == seen
    assert trained(trainer(tmp_path, packed()), tmp_path / "checkpoint-4")[0] == seen[8:]
    anew = trainer(tmp_path, packed(), ignore_data_skip=True)
    assert trained(anew, tmp_path / "checkpoint-4")[0][:4] == seen[:4]


def test_a_checkpoint_in_mid_step_has_the_place_before_that_step(transformers, tmp_path):
    class SavesAsOnSigterm(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **others):
            if state.global_step == 1:
                run._save_checkpoint(run.model, None)

    options = {"gradient_accumulation_steps": 2}
    run = trainer(tmp_path, numbered(9), callbacks=[SavesAsOnSigterm()], **options)
    seen, _ = trained(run)
    again = trainer(tmp_path, numbered(9), **options)
    assert trained(again, tmp_path / "checkpoint-1")[0] == seen[4:]


def test_a_run_resumes_after_an_epoch_that_was_cut_short(transformers, tmp_path):
    class Cuts(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            control.should_epoch_stop = state.global_step == 2

    seen, _ = trained(trainer(tmp_path, numbered(9), callbacks=[Cuts()], **EVERY_STEP))
    assert len(seen) == 4 + 9
    for step, rows in (2, 4), (3, 6):
        run = trainer(tmp_path, numbered(9))
        assert trained(run, tmp_path / f"checkpoint-{step}")[0] == seen[rows:]


def test_a_checkpoint_without_a_state_serves_only_from_an_epochs_start(tmp_path):
    seen, _ = trained(trainer(tmp_path, numbered(5), save_only_model=True, **EVERY_STEP))
    assert trained(trainer(tmp_path, numbered(5)), tmp_path / "checkpoint-4")[0] == seen[7:]
    for file in tmp_path.glob("*/gpuaug_state.json"):
        file.unlink()
    assert trained(trainer(tmp_path, numbered(5)), tmp_path / "checkpoint-3")[0] == seen[5:]
    with refused("mid-epoch and has no gpuaug_state.json.*ignore_data_skip"):
        trained(trainer(tmp_path, numbered(5)), tmp_path / "checkpoint-4")
    run = trainer(tmp_path, numbered(5), ignore_data_skip=True, num_train_epochs=3)
    assert trained(run, tmp_path / "checkpoint-4")[0][:5] == seen[5:]


def test_the_stored_state_of_version_1_loads_and_others_are_refused(tmp_path):
    trained(trainer(tmp_path, numbered(9), max_steps=2, **EVERY_STEP))
    checkpoint = tmp_path / "checkpoint-2"
    file = checkpoint / "gpuaug_state.json"
    shutil.copy(ROOT / "tests" / "fixtures" / "trainer-state-v1.json", file)
    seen, _ = trained(trainer(tmp_path, numbered(9)), checkpoint)
    assert seen == labels_of(numbered(9, seed=7))[4:]
    with refused("number of samples was 9 and is now 10"):
        trained(trainer(tmp_path, numbered(10)), checkpoint)
    for text, words in (json.dumps({"version": 2}), "Upgrade"), ("{", "damaged"), ("[]", "damaged"):
        file.write_text(text)
        with refused(words):
            trained(trainer(tmp_path, numbered(9)), checkpoint)


@pytest.mark.parametrize(
    ("own", "theirs", "seed"),
    [({}, {"seed": 1}, 1), ({}, {"seed": 1, "data_seed": 2}, 2), ({"seed": 3}, {"seed": 1}, 3)],
)
def test_each_call_of_train_starts_at_the_beginning_of_its_seeds_order(tmp_path, own, theirs, seed):
    data = numbered(9, **own)
    next(iter(data))
    run = trainer(tmp_path, data, max_steps=7, **theirs)
    assert trained(run)[0] == trained(run)[0] == labels_of(numbered(9, seed=seed))[:13]
    assert run.args.per_device_train_batch_size == run.state.train_batch_size == 2


@pytest.mark.parametrize(
    ("own", "theirs", "words"),
    [
        ({}, {"per_device_train_batch_size": 4}, "is 4, and the Dataset has batch_size=2"),
        ({}, {"auto_find_batch_size": True}, "auto_find_batch_size"),
        ({}, {"dataloader_drop_last": True}, "drop_last=True"),
        ({"seed": 1}, {"data_seed": 2}, "data_seed is 2"),
        ({"start_offset": 4}, {}, "start_offset"),
        ({"rank": 0, "world_size": 2}, {}, "among 2 ranks, and Trainer has 1"),
        ({"output": None}, {}, 'output="model"'),
    ],
)
def test_settings_for_training_that_disagree_are_refused_at_once(tmp_path, own, theirs, words):
    with refused(words):
        trainer(tmp_path, numbered(9, **own), **theirs)


@pytest.mark.parametrize(
    ("own", "theirs", "words"),
    [
        ({"steps_per_epoch": 2}, {}, "leave out steps_per_epoch"),
        ({"rank": 0, "world_size": 2}, {}, "among 2 ranks"),
        ({}, {"per_device_eval_batch_size": 4}, "per_device_eval_batch_size is 4"),
    ],
)
def test_an_evaluation_that_would_miscount_is_refused_at_once(tmp_path, own, theirs, words):
    data = numbered(9, **{"shuffle": False} | own)
    with refused(words):
        trainer(tmp_path, val={"one": data}, **theirs)
    with refused(words):
        trainer(tmp_path, **theirs).predict(data)


@pytest.mark.parametrize("own", [{"drop_last": True}, {"shuffle": False}], ids=["drop", "in order"])
def test_the_training_dataset_is_evaluated_whole_and_in_order_and_keeps_its_place(tmp_path, own):
    data, evaluated = numbered(5, **own), []

    def note(prediction):
        evaluated.append(prediction.label_ids.tolist())
        return {}

    run = trainer(tmp_path, data, data, metrics=note, eval_strategy="steps", eval_steps=1)
    assert trained(run)[0] == labels_of(numbered(5, seed=42, **own))
    assert evaluated == [[0, 1, 2, 3, 4]] * 2 * len(data)
    with refused("copy of a Dataset.*shuffle=False"):
        run.predict(pickle.loads(pickle.dumps(numbered(5))))


def test_one_set_of_arguments_serves_datasets_of_several_batch_sizes(tmp_path):
    run = trainer(tmp_path, numbered(6, 2))
    run.train_dataset = numbered(6, 3)
    run.train()
    assert (run.state.global_step, run.args.per_device_train_batch_size) == (4, 3)


def test_merged_lists_of_labels_are_refused(tmp_path):
    data = numbered(9, shuffle=False, output=with_boxes)
    run = trainer(tmp_path, model=Detector())
    with refused("eval_do_concat_batches=False"):
        run.predict(data)
    assert run.evaluate(data)["eval_loss"] == pytest.approx(4)


def test_without_the_mixin_in_first_place_the_error_names_it(transformers, tmp_path):
    args = transformers.TrainingArguments(str(tmp_path), use_cpu=True, max_steps=1)
    for own in {}, {"steps_per_epoch": math.inf}:
        with refused(r"gpuaug.TrainerMixin, Trainer\)"):
            transformers.Trainer(Probe(), args, train_dataset=numbered(9, **own))
    with refused("gpuaug.TrainerMixin"):
        transformers.Trainer(Probe(), args).evaluate(numbered(9))
    with refused("List it first"):
        type("Late", (transformers.Trainer, gpuaug.TrainerMixin), {})
    older = type("Trainer", (), {"__module__": "transformers.trainer"})
    with refused("get_resumed_dataloader, which this version of transformers lacks"):
        type("Mixed", (gpuaug.TrainerMixin, older), {})


def test_a_plain_trainers_callback_may_use_a_dataset(transformers, tmp_path):
    class Looks(transformers.TrainerCallback):
        def on_init_end(self, *others, **options):
            data = numbered(3, shuffle=False)
            self.found = len(data), labels_of(data, 1)

    args, looks = transformers.TrainingArguments(str(tmp_path), use_cpu=True), Looks()
    transformers.Trainer(Probe(), args, callbacks=[looks])
    assert looks.found == (2, [0, 1, 2])


def test_the_manuals_lines_give_the_samples_and_labels_of_the_script(transformers, tmp_path):
    datasets = import_or_skip("datasets")
    v1 = pytest.importorskip("torchvision.transforms")
    files = [str(tmp_path / f"{number}.jpg") for number in range(11)]
    for number, file in enumerate(files):
        picture(number).save(file)
    classes = datasets.ClassLabel(names=["zebra", "10", "2", *"abcdefgh"])
    whole = datasets.Dataset.from_dict(
        {"photo": files, "kind": list(range(11))[::-1]},
        datasets.Features(photo=datasets.Image(), kind=classes),
    )
    steps = v1.Compose([v1.Resize(8), v1.CenterCrop(8), v1.ToTensor()])

    def transformed(rows):
        return {"pixel_values": [steps(photo) for photo in rows["photo"]], "labels": rows["kind"]}

    split = whole.train_test_split(5, seed=0).with_transform(transformed)
    theirs = {name: torch.utils.data.default_collate(list(rows)) for name, rows in split.items()}
    evaluated = []
    options = {"do_train": True, "do_eval": True, "include_for_metrics": ["inputs"]}
    names = {
        "Trainer": transformers.Trainer,
        "training_args": transformers.TrainingArguments(str(tmp_path), use_cpu=True, **options),
        "data_args": SimpleNamespace(image_column_name="photo", label_column_name="kind"),
        "dataset": {"train": split["train"], "validation": split["test"]},
        "_train_transforms": steps,
        "_val_transforms": steps,
        "model": vit(),
        "compute_metrics": lambda prediction: evaluated.append(prediction) or {},
        "image_processor": None,
    }
    page = (ROOT / "docs" / "start" / "switching.md").read_text()
    (block,) = (own for own in manual.blocks(page) if "TrainerMixin" in own.code)
    manual.run(block, names)

    names["trainer"].evaluate()
    assert evaluated[0].label_ids.tolist() == theirs["test"]["labels"].tolist()
    np.testing.assert_allclose(evaluated[0].inputs, theirs["test"]["pixel_values"], atol=1.01 / 255)
    (ours,) = names["trainer"].get_train_dataloader()
    own, their = ours["labels"].argsort(), theirs["train"]["labels"].argsort()
    assert ours["labels"][own].tolist() == theirs["train"]["labels"][their].tolist()
    expected = theirs["train"]["pixel_values"][their]
    np.testing.assert_allclose(ours["pixel_values"][own], expected, atol=1.01 / 255)
