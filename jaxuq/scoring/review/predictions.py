"""A table that `predict` or `review merge` wrote, and the `review_key` of each of its rows."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxuq.core import InputError, Scale
from jaxuq.tables.run_record import RunRecord, read_run_record, record_path
from jaxuq.tables.scores import ScaleOf, question_column, read_scores, scales_saved
from jaxuq.tables.tables import Table, read_table

FORMAT_VERSION = 1
KEY = "review_key"
# No spreadsheet takes a key for a number or a date.
_KEY = re.compile(
    r"jq(?P<version>\d{1,9})-(?P<run>[0-9a-f]+)-(?P<row>\d{1,12})-(?P<check>[0-9a-f]{4})"
    r"(?:-a(?P<audit>\d{1,12}))?(?P<ignores>-i)?(?:-s(?P<settles>(?:[0-9a-f]{6})+))?"
)
_ID_NAME = re.compile(r"(?i:(^|[_ -])id)$|[a-z]I[dD]$")


class Key(NamedTuple):
    """Ties a line of a queue to a row of the predictions.

    It carries all that a merge must know about the export, so a queue needs no other file.

    Attributes:
        run: Of `predict`.
        row: The position in the predictions.
        check: A digest of the row's question and answer.
        audit: How many students the export drew for its audit.
        ignores_scores: Whether the export set aside the scores that the table had.
        settles: In a file of conflicts, the names of the marks that this line decides between.

    >>> str(Key.parse("JQ1-c804cef0-3-e304-a50"))
    'jq1-c804cef0-3-e304-a50'
    """

    run: str
    row: int
    check: str
    audit: int = 0
    ignores_scores: bool = False
    settles: frozenset[str] = frozenset()
    version: int = FORMAT_VERSION

    def __str__(self) -> str:
        parts = [f"jq{self.version}", self.run, str(self.row + 1), self.check]
        if self.audit:
            parts.append(f"a{self.audit}")
        if self.ignores_scores:
            parts.append("i")
        if self.settles:
            parts.append("s" + "".join(sorted(self.settles)))
        return "-".join(parts)

    @classmethod
    def parse(cls, text: str) -> "Key | None":
        """None if `text` is no key."""
        if not (parts := _KEY.fullmatch(text.strip().lower())):
            return None
        return cls(
            run=parts["run"],
            row=int(parts["row"]) - 1,
            check=parts["check"],
            audit=int(parts["audit"] or 0),
            ignores_scores=bool(parts["ignores"]),
            settles=frozenset(re.findall(".{6}", parts["settles"] or "")),
            version=int(parts["version"]),
        )


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays and lists have one value a row. An item is the position of a target.

    `machine` is `[row, item]`, with NaN where the model gave no score.
    """

    table: Table
    record: RunRecord
    texts: list[str]
    questions: np.ndarray
    machine: np.ndarray
    review: np.ndarray
    reasons: list[str]

    @classmethod
    def read(cls, path: Path, *, encoding: str = "utf-8", sheet: str | None = None) -> Self:
        record = read_run_record(path)
        if record is None:
            missing = record_path(path) if path.exists() else path
            raise InputError(
                f"{missing} does not exist. `jaxuq predict` writes a table and its "
                ".jaxuq.json file; move or rename them together."
            )
        columns = record.columns
        if columns.text is None:
            raise InputError(f"{path} comes from a model of numeric features, which has no review.")
        # Keys count rows, so none may be left out.
        needed = [columns.text, "review"]
        table = read_table(path, encoding=encoding, sheet=sheet, columns=needed, every_row=True)
        flags = np.strings.lower(table.labels("review"))
        for row in np.flatnonzero(~np.isin(flags, ["true", "false"])).tolist():
            raise table.fault(row, "review", "is neither true nor false")
        table = table.keeping([*columns.inputs, *columns.targets])
        texts, questions = table.texts(columns.text), question_column(table, columns.per)
        machine = np.empty((len(table), len(columns.targets)))
        for item, target in enumerate(columns.targets):
            name, scale_of = f"{target}_pred", scales_saved(record.scales, item)
            machine[:, item] = read_scores(table, name, questions, scale_of, on_scale=False)
        reasons = table.texts("review_reason")
        return cls(table, record, texts, questions, machine, flags == "true", reasons)

    @property
    def targets(self) -> list[str]:
        return self.record.columns.targets

    @cached_property
    def scales(self) -> list[ScaleOf]:
        return [scales_saved(self.record.scales, item) for item in range(len(self.targets))]

    def scale(self, row: int, item: int) -> Scale | None:
        """None for a question that the model has not seen."""
        return self.scales[item](self.questions[row])

    def scores(self, name: str, item: int) -> np.ndarray:
        """A column of the table that holds scores of this item."""
        return read_scores(self.table, name, self.questions, self.scales[item])

    @cached_property
    def asked(self) -> np.ndarray:
        """`[row, item]`. An item that the model does not score for a question is not one of its."""
        scored = ~np.isnan(self.machine)
        return scored | ~scored.any(axis=1, keepdims=True)

    @cached_property
    def answer(self) -> np.ndarray:
        """A number that identical answers to one question share.

        Letter case and inner spacing count, since they can decide a mark.
        """
        name = self.record.columns.reference
        references = self.table.texts(name) if name else [""] * len(self.table)
        texts = (unicodedata.normalize("NFC", text.strip()) for text in self.texts)
        numbers: dict[tuple[str, str, str], int] = {}
        keys = zip(self.questions.tolist(), references, texts, strict=True)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)

    @cached_property
    def audit_order(self) -> np.ndarray:
        """The accepted rows, in the order in which an audit draws them."""
        # Seeded by the run, so that exporting again cannot fish for a kinder sample.
        generator = np.random.default_rng(list(self.record.run.encode()))
        return generator.permutation(np.flatnonzero(~self.review))

    @property
    def shown(self) -> list[str]:
        """The columns that markers see. Others may hold earlier marks, or name the student."""
        names, header = self.record.columns, self.table.header
        ids = [name for name in header if _ID_NAME.search(name) and header.count(name) == 1]
        ids = [name for name in ids if name not in self.record.marker_columns]
        named = filter(None, (names.per, names.reference, names.text))
        return list(dict.fromkeys([*ids, *map(self.table.name, named)]))

    def key(self, row: int) -> Key:
        content = f"{row} {self.questions[row]} {self.texts[row]}".encode(errors="replace")
        return Key(self.record.run, int(row), hashlib.sha256(content).hexdigest()[:4])
