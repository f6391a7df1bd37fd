"""Auxiliary stores and lazy references."""

import copy
import os
import threading

import pytest

import gpuaug
from gpuaug import Blend, DataError, Part, SettingsError
from tests.support.server import Server
from tests.support.shards import load, tar, write
from tests.support.texts import (
    note_folder,
    note_shards,
    notes,
    packed,
    prepare,
    take,
    text,
    text_shards,
    texts,
    two_cookers,
)


def first(a, store, cook, **options):
    with texts(Part(a, aux={"notes": store}), 1, cook, shuffle=False, **options) as data:
        return next(iter(data)).samples[0]


def read(name):
    return lambda sample, context: context.aux("notes")[name]


@pytest.mark.parametrize(
    "make",
    [
        note_shards,
        note_folder,
        lambda at: str(note_folder(at)),
        lambda at: Blend([note_shards(at)]),
    ],
)
def test_members_come_decoded_or_as_bytes(a, tmp_path, make):
    def cook(sample, context):
        store, name = context.aux("notes"), "n/40.json"
        lazy = store.lazy(name).get(), store.lazy(name, raw=True).get()
        return store[name], store.raw(name), *lazy, name in store, "n/40.txt" in store

    both = {"square": 1600}, b'{"square": 1600}'
    assert first(a, make(tmp_path), cook) == (*both, *both, True, False)


@pytest.mark.parametrize("blended", [False, True])
def test_the_primary_store_is_the_sample_s_own_whole_dataset(a, b, blended):
    def cook(sample, context):
        return (
            sample.key[0],
            context.primary[f"{sample.key[0]}054.txt"],
            "a000.txt" in context.primary,
        )

    source = Blend([a, Part(b, subset=(0, 5))]) if blended else a
    found = {sample for batch in texts(source, 20, cook) for sample in batch.samples}
    assert found == {(name, text(name, 54), name == "a") for name in "ab"[: 1 + blended]}


def test_no_name_or_link_leaves_a_folder(a, tmp_path):
    folder, outside = note_folder(tmp_path / "notes"), write(tmp_path / "notes.txt", b"outside")
    (folder / "out.txt").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / "in.json").symlink_to("n/3.json")
    for name in "../notes.txt", "n/../../notes.txt", str(outside), "out.txt", "up/notes.txt", "\0":
        with pytest.raises(DataError, match=r"sample 'a000' needs .* no name or link may leave"):
            first(a, folder, read(name))
    assert first(a, folder, lambda sample, context: "x" * 300 in context.aux("notes")) is False
    assert first(a, folder, read("n/../in.json")) == {"square": 9}


def test_what_a_store_cannot_give_is_named(a, tmp_path):
    folder, shards = note_folder(tmp_path / "folder"), note_shards(tmp_path / "shards")
    os.mkfifo(folder / "pipe.txt")
    write(folder / "bad.json", b"{")
    write(folder / "big.txt", bytes(101))
    write(tmp_path / "shards" / "notes-2.tar", tar(notes([7])))
    cut = write(tmp_path / "cut.tar", tar(notes(range(9)))[:4600])
    for store, name, message in [
        (folder, "n/99.json", "No such file"),
        (folder, "pipe.txt", "no plain file"),
        (folder, "bad.json", "a .json member that cannot be read"),
        (folder, "big.txt", "over the limit of 100"),
        (tmp_path / "shards", "n/1.json", "name the shards in the folder"),
        (shards, "n/99.json", "has no such member"),
        (shards, "n/7.json", "more than once, in .*notes-0.tar and .*notes-2.tar"),
        (cut, "n/8.json", "maybe because .*cut.tar is damaged"),
    ]:
        with pytest.raises(DataError, match=f"a-0.tar: sample 'a000' needs '{name}' .*{message}"):
            first(a, store, read(name), max_member_bytes=100)


def test_a_wrong_store_is_never_skipped(a, tmp_path):
    with pytest.raises(SettingsError, match="asks for the store 'other', but its dataset has 'no"):
        first(a, tmp_path, lambda sample, context: context.aux("other"), on_error="skip")
    with pytest.raises(SettingsError, match="no primary store"):
        next(iter(texts(a, 1, lambda sample, context: context.primary["a.txt"], resample=True)))


def test_a_wrong_aux_fails_in_the_constructor(a, tmp_path):
    for wrong in tmp_path / "absent", f"filesystem://{tmp_path}/absent", "", 5, "unknown://a.tar":
        with pytest.raises(SettingsError, match=f"The aux 'notes' of {a}: "):
            texts(Part(a, aux={"notes": wrong}))


def test_a_prepared_folder_is_a_dataset_with_all_its_splits(a, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    note_shards(folder := tmp_path / "notes")
    prepare(folder, [30, 25])
    (folder / ".nv-meta" / "split.yaml").write_text("split_parts: {train: [notes-0.tar]}")
    with Server(tmp_path) as server:
        for store in folder, f"{server.url}/notes":
            assert first(a, store, read("./n/40.json")) == {"square": 1600}
    assert first(a, f"filesystem://{folder}", read(".nv-meta/.info.json"))["shard_counts"]


def test_a_field_map_hides_nothing_in_a_store(a, tmp_path):
    write(tmp_path / "0.tar", tar([("x.jpg", b"bytes")]))
    prepare(tmp_path, [1], "field_map: {image: jpg}")
    assert first(a, gpuaug.open_source(tmp_path), read("x.jpg")) == b"bytes"


def test_a_folder_is_found_from_the_root_and_stays_where_it_was(a, tmp_path, monkeypatch):
    note_folder(tmp_path / "notes")
    assert first(a, "notes", read("n/2.json"), root=tmp_path) == {"square": 4}
    monkeypatch.chdir(tmp_path)
    options = two_cookers("cook")["cookers"]
    data = texts(Part(a, subflavors={"kind": "a"}, aux={"notes": "notes"}), cookers=options)
    monkeypatch.chdir(a)
    assert len(take(data, 1)) == len(take(copy.deepcopy(data), 1)) == 2


def test_closing_does_not_wait_for_a_store_s_keys(a):
    begun, listed = threading.Event(), []

    class Slow(gpuaug.InMemory):
        def locate(self, number):
            begun.set()
            listed.append(threading.Event().wait(0.01))
            return "memory", "0"

    with texts(
        Part(a, aux={"notes": Slow([b""] * 1000)}), 1, lambda s, c: c.aux("notes").lazy("")
    ) as data:
        batches = iter(data)
        next(batches)
        assert begun.wait(10)
    assert len(listed) < 1000


def test_a_lazy_reference_loads_in_the_background_and_only_once(a):
    loaded, readers = threading.Event(), []

    class Watched(gpuaug.InMemory):
        def locate(self, number):
            return "memory", "0"

        def read(self, number):
            readers.append(threading.current_thread())
            loaded.set()
            return super().read(number)

    def cook(sample, context):
        lazy = context.aux("notes").lazy("0.image")
        return lazy, loaded.wait(10), threading.current_thread()

    def finish(cooked):
        return cooked[0].get(), *cooked[1:]

    store = Watched([b"bytes"])
    value, in_time, cook_thread = first(a, store, cook, finish=finish, steps_per_epoch=1)
    assert (value, in_time, len(readers)) == (b"bytes", True, 1)
    assert readers[0] is not cook_thread


def test_a_lazy_reference_outlives_its_iterator_and_names_its_sample(a, tmp_path):
    def cook(sample, context):
        return [context.aux("notes").lazy(f"n/{n}.json") for n in (2, 99)]

    good, bad = first(a, note_shards(tmp_path), cook)
    assert good.get() == {"square": 4}
    with pytest.raises(DataError, match=r"sample 'a000' needs 'n/99.json'"):
        bad.get()


def test_images_from_a_store_go_on_to_the_kernels(a, small):
    def cook(sample, context):
        return context.aux("photos").lazy(f"0{sample.key[1:]}.jpg")

    cookers = [gpuaug.Cooker(cook, finish=lambda lazy: lazy.get())]
    found = next(
        iter(load(Part(a, aux={"photos": small / "small-{0..2}.tar"}), 12, cookers=cookers))
    )
    assert found.images.equal(next(iter(load(small, 12))).images)


def test_a_remote_store_is_read_into_the_cache(a, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    note_shards(tmp_path / "www")

    def cook(sample, context):
        return context.aux("notes").lazy(sample["json"]["note"])

    with Server(tmp_path / "www") as server:
        source = Part(a, aux={"notes": f"{server.url}/notes-{{0..1}}.tar"})
        data = texts(source, 11, cook, lambda lazy: lazy.get()["square"], cache_dir=tmp_path / "c")
        assert sorted(n for batch in data for n in batch.samples) == [n * n for n in range(55)]
    assert any(path.is_file() for path in (tmp_path / "c").glob("remote/**/*"))


def test_remote_shards_and_stores_give_the_same_packs_as_local_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    text_shards(tmp_path, "a"), note_shards(tmp_path)

    def packs(root):
        aux = {"notes": f"{root}/notes-{{0..1}}.tar"}
        source = Part(f"{root}/a-{{0..5}}.tar", subflavors={"kind": "a"}, aux=aux)
        data = packed(source, steps_per_epoch=4, **two_cookers("merge"))
        return take(data, 4) + take(data, 1)

    with Server(tmp_path) as server:
        assert packs(server.url) == packs(tmp_path)
