"""JSON Lines: one object a line."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxuq.core.errors import InputError
from jaxuq.data.cells import cell_text, cell_type, column_type
from jaxuq.data.formats.grid import Grid, WriteRows
from jaxuq.data.formats.text_file import text_lines


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> Grid:
    """A first pass collects the keys, since any line may bring a new one."""
    seen: dict[str, set[str]] = {}
    for _, record in _records(path, encoding):
        for key, cell in record.items():
            seen.setdefault(key, set()).add(cell_type(cell))
    if not seen:
        raise InputError(f"{path} is empty.")
    rows = ((line, [record.get(key) for key in seen]) for line, record in _records(path, encoding))
    return Grid(list(seen), [column_type(types) for types in seen.values()], rows)


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(text_lines(path, encoding), 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
            if "\\ud" in text or "\\uD" in text:
                json.dumps(record, ensure_ascii=False).encode()
        except UnicodeError:
            raise InputError(f"Line {line} of {path} holds half of a \\u character.") from None
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {line} of {path} is not one whole JSON object. JSON Lines has one a line, "
                "with no brackets around them or commas between them."
            )
        yield line, record


@contextmanager
def writer(path: Path) -> Iterator[WriteRows]:
    with path.open("w", encoding="utf-8", newline="") as file:

        def write(header: list[str], types: list[Any], rows: Iterable[Sequence[Any]]) -> None:
            for cells in rows:
                record = dict(zip(header, map(_finite, cells), strict=True))
                file.write(json.dumps(record, ensure_ascii=False, default=cell_text) + "\n")

        yield write


def _finite(cell: Any) -> Any:
    """JSON has no NaN or infinity: they become null and "inf"."""
    if isinstance(cell, list):
        return [_finite(part) for part in cell]
    if isinstance(cell, dict):
        return {key: _finite(part) for key, part in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return cell_text(cell) or None
    return cell
