"""The lines of a text file."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from jaxuq.core import InputError


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """Each line with its ending, and without a byte-order mark."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with path.open(encoding=codec, newline="") as file:
            yield from file
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 "
            "(Western Windows), cp932 (Japanese) or utf-16, or save it as UTF-8."
        ) from None
