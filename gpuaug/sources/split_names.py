"""Tells which split, such as train or val, the name of a file or folder stands for."""

import re

_WORD = r"trainval|train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?|eval(?:uation)?"
_WITHIN = re.compile(rf"(?<![a-z])({_WORD})(?:set|data)?(?![a-z])")
_WHOLE = re.compile(rf"(?:{_WORD})[-_ ]?(?:set|data|images|split)?[-_ ]?\d*")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")


def split_in(name: str) -> str:
    """The last word of a name that is a split's, in lower case, or "" if it has none.

    That is "val" for "val-0001.tar", "birds_val.parquet", "val2017" and "BirdsVal". It is also
    "train" for the class "bullet_train", so one such name alone proves nothing.
    """
    words: list[str] = _WITHIN.findall(_CAMEL_HUMP.sub(" ", name).lower())
    return words[-1] if words else ""


def is_split(name: str) -> bool:
    """Whether a name says nothing but a split, as "Train", "val2017" and "test_set" do."""
    return _WHOLE.fullmatch(name.lower()) is not None
