"""Which names stand for a split."""

import pytest

from gpuaug.sources.split_names import is_split, split_in


@pytest.mark.parametrize(
    ("name", "split", "is_whole"),
    [
        ("Train", "train", True),
        ("val2017", "val", True),
        ("test_set", "test", True),
        ("trainA", "train", False),
        ("birds-validation-00001.parquet", "validation", False),
        ("test_run_train.tar", "train", False),
        ("bullet_train", "train", False),
        ("interval", "", False),
        ("latest-0.tar", "", False),
    ],
)
def test_a_split_is_a_whole_word(name, split, is_whole):
    assert (split_in(name), is_split(name)) == (split, is_whole)
