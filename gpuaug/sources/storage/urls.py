"""Names of remote shards: which they are, their neighbours, and how to show them safely."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

STDIN = "-"
PIPE = "pipe:"

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
# A secret key may hold slashes. It is told from a path by a colon that no port follows.
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)[^\s@]*@(?:[^/\s]*@)?|[^/\s]*@)")
_QUERY = re.compile(r"(://[^?\s]*\?)(?:[^\s'\"]|'(?=\w))+")
_PLACE = re.compile(r"[a-z][a-z0-9+.-]+://[^\s'\"]+|(?<![^\s'\"])[\w./-]+\.t(?:ar|gz)[\w.]*")


class UrlParts(NamedTuple):
    folder: str  # With its last slash.
    name: str
    query: str  # With its question mark.


def scheme(name: str) -> str | None:
    match = _SCHEME.match(name)
    return match[1].lower() if match else None


def is_stream(name: str) -> bool:
    return name == STDIN or name.startswith(PIPE)


def is_remote(name: str) -> bool:
    """Whether a name is a URL or a stream. A local path must have been made absolute."""
    return name[0] != "/"


def is_http(name: str) -> bool:
    return scheme(name) in ("http", "https")


def split(url: str) -> UrlParts:
    """The parts of a URL or a path. Only HTTP URLs have queries."""
    path, mark, query = url.partition("?") if is_http(url) else (url, "", "")
    folder, slash, name = path.rpartition("/")
    return UrlParts(folder + slash, unquote(name) if is_http(url) else name, mark + query)


def beside(url: str, name: str) -> str:
    """Another file's URL in the same folder. It keeps the query, which may be a token."""
    folder, _, query = split(url)
    return folder + (quote(name) if is_http(url) else name) + query


def within(folder: str, name: str) -> str:
    """The URL of `name` below a folder. `name` is a part of a URL already, so is not quoted."""
    path, mark, query = folder.partition("?") if is_http(folder) else (folder, "", "")
    return f"{path.removesuffix('/')}/{name.removeprefix('./')}{mark}{query}"


def has_password(url: str) -> bool:
    return _USER.search(url) is not None


def hide(text: str) -> str:
    """Take the users, passwords and queries out of all URLs in a text."""
    return _QUERY.sub(r"\1***", _USER.sub("***@", text))


def shown(name: str) -> str:
    """A name without its secrets.

    Any word of a command may be one, so only the program and the shard are kept.
    """
    if name == STDIN:
        return "standard input"
    if not name.startswith(PIPE):
        if "://" not in name or ("@" not in name and "?" not in name):
            return name
        return hide(name.replace(" ", "%20"))
    program, _, rest = name.removeprefix(PIPE).strip().partition(" ")
    places = _PLACE.findall(rest)
    return hide(" ".join([PIPE + ("" if "=" in program else program), "...", *places]))
