"""Files of an image's stem, YOLO's labels and Hugging Face's tables, in folders and packed."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug.cli import main
from tests.support.shards import encode, load, picture, samples

FIXTURES = Path(__file__).parents[1] / "fixtures"
JPEG = encode(picture(0, 8, 8), "JPEG")
MASK = io.BytesIO()
Image.fromarray(np.full((8, 8), 3, np.uint8)).save(MASK, "PNG")


def folder(root, files, images=()):
    for name, content in (dict.fromkeys(images, JPEG) | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def members(source):
    """Each sample's members but its image."""
    records = map(source.read, range(len(source)))
    return {record.key: {name: record[name] for name in record.names[1:]} for record in records}


def rows(source, *fields, **settings):
    (batch,) = load(source, 16, fields=fields, **settings)
    return list(zip(batch.labels.tolist(), *(batch.fields[name] for name in fields), strict=True))


def packed(root, *options):
    assert main(["pack", str(root), f"{root}-shards", *options]) == 0
    return f"{root}-shards"


def test_a_file_belongs_to_the_image_with_the_longest_stem(tmp_path):
    files = {"a.TXT": "a\n", "a.1.txt": "a.1", "a.1.en.caption": "en", "b.JPG.json": "7"}
    files |= {"a.txt~": "old", "a.mp4": "", "c.txt": "alone", "b.png.txt": "png"}
    source = gpuaug.ImageFolder(folder(tmp_path, files, ["a.jpg", "a.1.jpg", "b.JPG", "b.png"]))
    expected = {
        "a.1.jpg": {"txt": b"a.1", "en.caption": b"en"},
        "a.jpg": {"txt": b"a"},
        "b.JPG": {"json": b"7"},
        "b.png": {"txt": b"png"},
    }
    assert members(source) == members(pickle.loads(pickle.dumps(source))) == expected


@pytest.mark.slow
def test_a_folder_and_its_shards_give_the_same(tmp_path):
    values = [{"Text": "süß", "my score": 0.5, "objects": {"id": [1]}}, {"Text": ""}]
    table = lines({"file_name": "./b\\2.jpg"} | values[1], {"file_name": "a/1.jpg"} | values[0])
    files = {"a/1.txt": "\ufeffone\r\n", "b/2.txt": "", "a/1.json": "[1]", "b/2.json": "{}"}
    root = folder(tmp_path / "in", files | {"metadata.jsonl": table}, ["a/1.jpg", "b/2.jpg"])
    names = "txt", "json", "Text", "my score", "objects"
    expected = [(0, "one", [1], "süß", 0.5, {"id": [1]}), (1, "", {}, "", None, None)]
    assert rows(gpuaug.ImageFolder(root), *names) == expected
    paths = [(*row, path) for row, path in zip(expected, ["a/1.jpg", "b/2.jpg"], strict=True)]
    assert sorted(rows(packed(root), *names, "path")) == paths


def test_a_column_is_read_as_it_was_first_stored(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in {"0.jpg": JPEG, "0.my%20tags.column.json": b'["a"]'}.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    assert rows(tmp_path / "a.tar", "my tags") == [(-100, ["a"])]


@pytest.mark.slow
def test_a_picture_is_a_sample_until_it_is_asked_for(tmp_path):
    masks = dict.fromkeys(["1.seg.png", "2.SEG.png"], MASK.getvalue())
    root = folder(tmp_path / "in", masks, ["1.jpg", "2.jpg"])
    source = gpuaug.ImageFolder(root)
    targets = {"seg.png": gpuaug.LabelMap()}
    split = torch.utils.data.Subset(gpuaug.ImageFolder(root, members="seg.png"), [1, 0])
    for given in source, split, packed(root, "--member", "seg.png"):
        (batch,) = load(given, targets=targets)
        assert batch.targets["seg.png"].tolist() == np.full((2, 16, 16), 3).tolist()
    assert len(source) == 4
    for subset in torch.utils.data.Subset, gpuaug.Subset:  # Their numbers count all four.
        with pytest.raises(gpuaug.DataError, match=r"members=\"seg\.png\""):
            list(load(subset(source, [0]), targets=targets))


@pytest.mark.slow
def test_a_second_file_of_a_row_is_a_member(tmp_path):
    table = lines({"image_file_name": "1.jpg", "hint_file_name": "hint.png"})
    root = folder(
        tmp_path / "in", {"metadata.jsonl": table, "hint.png": MASK.getvalue()}, ["1.jpg"]
    )
    assert rows(gpuaug.ImageFolder(root), "hint") == [(-100, MASK.getvalue())]
    with pytest.raises(gpuaug.DataError, match='members="hint"'):
        rows(torch.utils.data.Subset(gpuaug.ImageFolder(root), [1]), "hint")
    assert rows(packed(root), "hint") == [(-100, MASK.getvalue())]


@pytest.mark.parametrize(
    ("root", "images", "labels"),
    [
        ("images/train", "images/train", "labels/train"),
        ("train/images", "train/images", "train/labels"),
        ("train", "train/images", "train/labels"),
    ],
)
def test_yolos_labels_are_members(tmp_path, root, images, labels):
    files = {f"{labels}/a.1.txt": "0 .5 .5 1 1", f"{labels}/b.TXT": ""}
    files[f"{labels}/classes.txt"] = "ant"
    folder(tmp_path, files, [f"{images}/{name}.jpg" for name in ("a.1", "b", "c")])
    source = gpuaug.ImageFolder(tmp_path / root)
    assert list(members(source).values()) == [{"txt": b"0 .5 .5 1 1"}, {"txt": b""}, {}]
    assert source.classes == []
    (batch,) = load(source, targets={"txt": gpuaug.Boxes("yolo")})
    assert [row["labels"].tolist() for row in batch.targets["txt"]] == [[0], [], []]


TABLE = 'file_name,text,id,size\n1.jpg,NA,007,1.5\n2.jpg,,10,\n3.jpg,"a, ""b""\nc",x,-2\n'


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff\n" + TABLE.replace("file_name,text", "File_Name, Text") + ",,,\n\n",
        TABLE.replace(",", ";").replace("a;", "a,"),
        TABLE.replace(",", "\t").replace("a\t", "a,"),
    ],
    ids=["plain", "untidy", "semicolons", "tabs"],
)
def test_a_cell_is_text_unless_its_column_has_only_numbers(tmp_path, table):
    folder(tmp_path, {"metadata.csv": table}, ["1.jpg", "2.jpg", "3.jpg"])
    assert list(members(gpuaug.ImageFolder(tmp_path)).values()) == [
        {"text": "NA", "id": "007", "size": 1.5},
        {"text": "", "id": "10", "size": None},
        {"text": 'a, "b"\nc', "id": "x", "size": -2},
    ]


@pytest.mark.parametrize(
    ("name", "table", "complaint"),
    [
        ("csv", "file_name,text\n1.jpg,a, b", "line 2: it has a cell in a column without a name"),
        ("csv", 'file_name,text\n1.jpg,"a', "line 2: unexpected end"),
        ("csv", "file_name,text\n1.jpg,a\n./1.jpg,b", "line 3: '1.jpg' has a row already"),
        ("csv", "file_name,text\n1.jpg,a\n2.jpg,b", "names '2.jpg', which is no image"),
        ("csv", "file_name,text,Text\n1.jpg,a,b", "2 columns named 'text'"),
        ("csv", "name,text\n1.jpg,a", "no column file_name"),
        ("csv", "file_name,text\n1.jpg,é".encode("cp1252"), "not in UTF-8"),
        ("csv", "file_name,m_file_name\n1.jpg,a/../../m.png", "no path within"),
        ("csv", "file_name,m_file_name\n1.jpg,/m.png", "no path within"),
        ("csv", "file_name,m_file_name\n1.jpg,..\\m.png", "no path within"),
        ("jsonl", '\n[{"file_name": "1.jpg"}]', "line 2 is no JSON object"),
        ("jsonl", '{"file_names": ["1.jpg"]}', "lists several images in a row"),
        ("jsonl", '{"file_name": 1}', "line 1: file_name is 1"),
    ],
)
def test_a_bad_table_is_named_once_a_column_is_asked_for(tmp_path, name, table, complaint):
    source = gpuaug.ImageFolder(
        folder(tmp_path, {f"metadata.{name}": table}, ["1.jpg"]), classes=[]
    )
    assert members(source) == {"1.jpg": {}}
    with pytest.raises(gpuaug.DataError, match=complaint):
        rows(source, "text")


def test_an_image_without_a_row_is_a_bad_sample_for_its_columns(tmp_path):
    folder(tmp_path, {"metadata.csv": "file_name,text\n2.jpg,b"}, ["1.jpg", "2.jpg"])
    source = gpuaug.ImageFolder(tmp_path)
    assert samples(source) == [("1.jpg", -100), ("2.jpg", -100)]
    with pytest.raises(gpuaug.DataError, match=r"'1\.jpg' has no row in metadata\.csv"):
        rows(source, "text")


def test_two_files_for_one_member_are_refused(tmp_path):
    folder(tmp_path, {"images/1.txt": "a cat", "labels/1.txt": ""}, ["images/1.jpg"])
    with pytest.raises(gpuaug.DataError, match=r"has both .*labels/1\.txt.* as its \.txt"):
        rows(gpuaug.ImageFolder(tmp_path / "images"), "txt")


@pytest.mark.slow
@pytest.mark.parametrize("within", ["", "images/"])
def test_a_label_column_gives_the_labels_without_class_folders(tmp_path, within):
    table = f"file_name,label\n{within}1.jpg,cat\n{within}2.jpg,ant"
    root = folder(tmp_path / "in", {"metadata.csv": table}, [f"{within}{n}.jpg" for n in "12"])
    source = pickle.loads(pickle.dumps(gpuaug.ImageFolder(root)))
    assert (source.classes, rows(source)) == (["ant", "cat"], [(1,), (0,)])
    assert rows(source, "label", label="label") == [(1, "cat"), (0, "ant")]
    assert sorted(rows(packed(root), "label")) == [(0, "ant"), (1, "cat")]
    assert rows(gpuaug.ImageFolder(root, classes=["cat", "bee", "ant"])) == [(0,), (2,)]
    assert rows(gpuaug.ImageFolder(root, classes=[])) == [(-100,), (-100,)]


@pytest.mark.slow
def test_splits_number_a_label_column_alike(tmp_path):
    images = ["train/1.jpg", "train/2.jpg", "val/1.jpg"]
    above = "file_name,label\ntrain/1.jpg,ant\ntrain/2.jpg,cat\nval/1.jpg,cat"
    folder(tmp_path / "one", {"metadata.csv": above}, images)
    assert samples(gpuaug.ImageFolder(tmp_path / "one/val")) == [("1.jpg", 1)]
    tables = {
        "train/metadata.csv": "file_name,label\n1.jpg,ant\n2.jpg,cat",
        "val/metadata.csv": "file_name,label\n1.jpg,cat",
    }
    root = folder(tmp_path / "each", tables, images)
    with pytest.raises(gpuaug.SettingsError, match="class 0 is 'ant' in the first and 'cat'"):
        gpuaug.ImageFolder(root / "val")
    assert rows(packed(root) + "/val") == [(1,)]


def test_a_table_above_gives_labels_only_to_its_own_images(tmp_path):
    folder(tmp_path, {"metadata.csv": "file_name,label\n1.jpg,cat"}, ["a/2.jpg", "b/1.jpg"])
    source = gpuaug.ImageFolder(tmp_path / "a")
    assert (source.classes, members(source)) == ([], {"2.jpg": {}})
    with pytest.raises(gpuaug.SettingsError, match="move the table to its images"):
        gpuaug.ImageFolder(tmp_path / "b")


BATCHES = ["00/1.jpg", "00/2.jpg", "01/3.jpg"]


def labels(source):
    return [source[number][1] for number in range(len(source))]


@pytest.mark.parametrize(
    ("files", "origin"),
    [
        ({"metadata.csv": "file_name,label\n00/1.jpg,b\n00/2.jpg,a\n01/3.jpg,b"}, "label"),
        ({"metadata.csv": "file_name,label\n00/1.jpg,1\n00/2.jpg,0\n01/3.jpg,1"}, "label"),
        ({"00/1.cls": "1\n", "00/2.cls": "\ufeff0", "01/3.cls": "1.0"}, "cls"),
    ],
    ids=["names", "numbers", "files"],
)
def test_folders_that_disagree_with_other_labels_are_refused(tmp_path, files, origin):
    folder(tmp_path, files, BATCHES)
    for classes in None, ["00", "01"]:
        with pytest.raises(gpuaug.SettingsError, match=f'labels="{origin}".*labels="folders"'):
            len(gpuaug.ImageFolder(tmp_path, classes=classes))
    assert labels(gpuaug.ImageFolder(tmp_path, labels=origin)) == [1, 0, 1]
    assert labels(gpuaug.ImageFolder(tmp_path, labels=origin, classes=["a", "b"])) == [1, 0, 1]
    assert labels(gpuaug.ImageFolder(tmp_path, labels="folders")) == [0, 0, 1]
    assert gpuaug.ImageFolder(tmp_path, classes=[])[0] == JPEG


@pytest.mark.parametrize("rows_", ["a/1.jpg,A\nb/2.jpg,1\nb/gone.jpg,b", "1.jpg,0\n2.jpg,b"])
def test_folders_that_agree_with_a_table_stay_the_labels(tmp_path, rows_):
    folder(tmp_path, {"metadata.csv": f"file_name,label\n{rows_}"}, ["a/1.jpg", "b/2.jpg"])
    assert labels(gpuaug.ImageFolder(tmp_path)) == [0, 1]
    with pytest.raises(gpuaug.SettingsError, match="neither its folder's name nor its number"):
        len(gpuaug.ImageFolder(tmp_path, classes=["b", "a"]))


@pytest.mark.parametrize(
    ("name", "table", "complaint"),
    [
        ("csv", "file_name,label\n1.jpg,é".encode("cp1252"), "line 2 is not in UTF-8"),
        ("csv", "file_name,label\n1.jpg,a".encode("utf-16"), "line 1 is not in UTF-8"),
        ("csv", "filename,label\n1.jpg,a", "no column file_name"),
        ("csv", "file_name,label\n1.jpg,0.5", "which is no class"),
        ("csv", "file_name,category\n1,a", "which is no image"),
        ("jsonl", '{"file_name": "1.jpg"}\n{"file_name": "2", "label": 1}', "which is no image"),
    ],
    ids=["cp1252", "utf-16", "filename", "score", "category", "second-row"],
)
def test_a_bad_table_that_may_hold_labels_is_refused(tmp_path, name, table, complaint):
    folder(tmp_path, {f"metadata.{name}": table}, ["1.jpg"])
    with pytest.raises(gpuaug.SettingsError, match=rf"{complaint}.*pass classes=\[\]"):
        len(gpuaug.ImageFolder(tmp_path))
    assert len(gpuaug.ImageFolder(tmp_path, classes=[])) == 1


@pytest.mark.slow
def test_what_looks_like_a_label_is_refused_as_in_a_shard(tmp_path):
    files = {"1.json": '{"label": 3}', "metadata.csv": "file_name,category\n1.jpg,cat"}
    source = gpuaug.ImageFolder(folder(tmp_path, files, ["1.jpg"]))
    with pytest.raises(gpuaug.SettingsError, match='labels="category" to ImageFolder'):
        rows(source)
    with pytest.raises(gpuaug.SettingsError, match='label="json:label"'):
        rows(source, "category")
    assert rows(source, label="json:label") == [(3,)]
    assert rows(gpuaug.ImageFolder(tmp_path, labels="Category")) == [(0,)]
    assert rows(source, label=None) == rows(gpuaug.ImageFolder(tmp_path, classes=[])) == [(-100,)]


@pytest.mark.slow
def test_a_dataset_that_takes_no_column_reads_no_table(tmp_path, caplog):
    folder(tmp_path, {"metadata.csv": "file_name,text\ngone.jpg,a", "1.txt": "b"}, ["1.jpg"])
    assert rows(gpuaug.ImageFolder(tmp_path)) == [(-100,)]
    assert "left out" not in caplog.text
    assert rows(gpuaug.ImageFolder(tmp_path), "txt") == [(-100, "b")]
    assert "left out" in caplog.text


@pytest.mark.slow
def test_packed_splits_keep_their_cls_files(tmp_path):
    files = {"train/1.cls": "7", "val/1.cls": "5"}
    shards = packed(folder(tmp_path / "in", files, ["train/1.jpg", "val/1.jpg"]))
    assert (rows(f"{shards}/train"), rows(f"{shards}/val")) == ([(7,)], [(5,)])


def test_a_stored_pickle_keeps_its_samples_and_labels(tmp_path, monkeypatch):
    """Its root is ".", where a table gave 1.jpg the label "b", and 2.jpg "a"."""
    monkeypatch.chdir(folder(tmp_path, {"2.txt": "two"}, ["0.jpg", "1.jpg", "2.jpg"]))
    source = pickle.loads((FIXTURES / "folder-pickle-1.bin").read_bytes())
    assert source.classes == ["a", "b"]
    assert members(source) == {"1.jpg": {"cls": b"1"}, "2.jpg": {"cls": b"0", "txt": b"two"}}


def test_a_label_that_is_missing_from_a_table_is_not_passed_over(tmp_path):
    folder(tmp_path, {"metadata.csv": "file_name,label\n1.jpg,4\n2.jpg,"}, ["1.jpg", "2.jpg"])
    source = gpuaug.ImageFolder(tmp_path)
    assert rows(source, label="optional") == [(4,), (-100,)]
    with pytest.raises(gpuaug.DataError, match=r"'2\.jpg' has no label"):
        rows(source)


def test_a_cls_file_is_the_label_without_class_folders(tmp_path):
    folder(tmp_path, {"a/1.cls": "7\n"}, ["a/1.jpg"])
    assert rows(gpuaug.ImageFolder(tmp_path / "a"), label="optional") == [(7,)]
    assert rows(gpuaug.ImageFolder(tmp_path, labels="folders"), "cls") == [(0, 0)]


def test_annotations_change_neither_a_plain_datasets_samples_nor_its_state(tmp_path):
    folder(tmp_path, {}, ["1.jpg", "1.seg.png"])
    before = load(gpuaug.ImageFolder(tmp_path)).state_dict()
    folder(tmp_path, {"1.json": '{"age": 3}', "metadata.csv": "id,age\n1,2"})
    assert load(gpuaug.ImageFolder(tmp_path)).state_dict() == before
    assert samples(gpuaug.ImageFolder(tmp_path)) == [("1.jpg", -100), ("1.seg.png", -100)]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_columns_are_hugging_faces(tmp_path, format):
    datasets = pytest.importorskip("datasets")
    pandas = pytest.importorskip("pandas")
    root = folder(tmp_path / "in", {}, ["a/2.jpg", "a/deep/1.jpg", "b/1.jpg"])
    for name, files in {"a": ["deep/1.jpg", "2.jpg"], "b": ["1.jpg"]}.items():
        table = pandas.DataFrame({"file_name": files, "text": f'ein "{name}", süß', "score": 0.25})
        table["size"] = list(map(len, files))
        path = root / name / f"metadata.{format}"
        if format == "csv":
            table.to_csv(path, index=False)
            continue
        table["objects"] = [{"bbox": [[0.0, 1.0, 2.0, 3.0]], "category": [4]}] * len(files)
        if format == "jsonl":
            table.to_json(path, orient="records", lines=True)
        else:
            table.to_parquet(path)
    theirs = datasets.load_dataset(
        "imagefolder", data_dir=str(root), split="train", cache_dir=str(tmp_path / "cache")
    ).cast_column("image", datasets.Image(decode=False))
    expected = {row.pop("image")["path"].removeprefix(f"{root}/"): row for row in theirs}
    assert members(gpuaug.ImageFolder(root, classes=[])) == expected
