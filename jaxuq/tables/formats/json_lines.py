"""JSON Lines: one object a line."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxuq.core import InputError
from jaxuq.tables.cells import cell_text, cell_type, column_type
from jaxuq.tables.formats.opened_file import BLOCK_ROWS, Choices, OpenedFile, Row, Spool, text_lines
from jaxuq.tables.tables import Table

MAX_NESTING = 100


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> OpenedFile:
    """A first pass collects the keys, since any line may bring a new one."""
    seen: dict[str, set[str]] = {}
    records = Spool(_records(path, encoding), BLOCK_ROWS)
    for _, record in records:
        for key, cell in record.items():
            seen.setdefault(key, set()).add(cell_type(cell))
    if not seen:
        raise InputError(f"{path} is empty.")

    def rows() -> Iterator[Row]:
        for line, record in records:
            yield line, [record.get(key) for key in seen]

    return OpenedFile(list(seen), [column_type(types) for types in seen.values()], rows)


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
        except RecursionError:
            raise _too_deep(path, line) from None
        except ValueError:
            record = None
        if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(record):
            raise _too_deep(path, line)
        if not isinstance(record, dict):
            raise InputError(
                f"Line {line} of {path} is not one whole JSON object. JSON Lines has one a line, "
                "with no brackets around them or commas between them."
            )
        yield line, record


def _is_too_deep(record: Any) -> bool:
    """Goes level by level, since a recursive walk is what such a record would break."""
    level = [record]
    for _ in range(MAX_NESTING):
        nested = (cell for cell in level if isinstance(cell, list | dict))
        level = [p for cell in nested for p in (cell.values() if isinstance(cell, dict) else cell)]
    return bool(level)


def _too_deep(path: Path, line: int) -> InputError:
    return InputError(
        f"Line {line} of {path} has lists or objects nested over {MAX_NESTING} deep, the limit."
    )


def write(path: Path, chunks: Iterable[Table], choices: Choices | None) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for chunk in chunks:
            for cells in chunk.rows():
                record = dict(zip(chunk.header, map(_finite, cells), strict=True))
                file.write(json.dumps(record, ensure_ascii=False, default=cell_text) + "\n")


def _finite(cell: Any) -> Any:
    """JSON has no NaN or infinity: they become null and "inf"."""
    if isinstance(cell, list):
        return [_finite(part) for part in cell]
    if isinstance(cell, dict):
        return {key: _finite(part) for key, part in cell.items()}
    if isinstance(cell, float) and not math.isfinite(cell):
        return cell_text(cell) or None
    return cell
