"""From a user's bytes to text."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

UTF_8 = "utf-8"
WESTERN = ("cp1252",)
CODE_PAGES = (*WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949")
_BLOCK = 2**16


class NotTextError(ValueError):
    """A file's bytes are no text in its encoding."""


def encoding_of(path: Path, stated: str | None = None, among: Sequence[str] = CODE_PAGES) -> str:
    """The `stated` encoding, or else Unicode's or one of these code pages, as chardet judges."""
    import chardet

    if stated:
        try:
            return codecs.lookup(stated).name
        except LookupError:
            raise ValueError(f"{stated!r} is no encoding, such as utf-8 or cp1250.") from None
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
    # A table is mostly digits, which would drown the few words that tell.
    words = dict.fromkeys(word for word in re.split(rb"[\0-?]+", block) if not word.isascii())
    sample = b"".join(word.ljust(len(word) // 2 * 2 + 2) for word in words)  # even, for UTF-16
    found = chardet.detect(sample, include_encodings=[UTF_8, "utf-16", *among], compat_names=False)
    return found["encoding"] or UTF_8


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """A file's bytes, unpacked if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise NotTextError(f"{path} cannot be unpacked ({error}). Get a whole copy.") from None


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The text, with no byte-order mark and with one kind of line end."""
    try:
        codec = "utf-8-sig" if encoding == UTF_8 else encoding
        with open_bytes(path) as raw, io.TextIOWrapper(raw, codec) as file:
            yield file
    except UnicodeError:
        raise NotTextError(
            f"{path} cannot be read as text in {encoding}. If it is text, name its encoding with "
            "encoding= (--encoding), such as cp1250, or save it as UTF-8."
        ) from None


def utf_8_blocks(file: TextIO, size: int) -> Iterator[bytes]:
    """All of a file that `open_text` has just opened, in UTF-8. Text that is so is not decoded."""
    if not file.encoding.startswith(UTF_8):
        yield from (text.encode() for text in iter(lambda: file.read(size), ""))
        return
    data = file.buffer.read(max(size, 3)).removeprefix(codecs.BOM_UTF8) or file.buffer.read(size)
    while data:
        while data.endswith(b"\r") and (more := file.buffer.read(1)):
            data += more
        yield data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
        data = file.buffer.read(size)


def note_on(encoding: str | None) -> str | None:
    """What to tell of an encoding other than UTF-8."""
    if encoding is None or encoding.startswith(UTF_8):
        return None
    return f"the text is in {encoding}; if letters look wrong, give encoding= (--encoding)"
