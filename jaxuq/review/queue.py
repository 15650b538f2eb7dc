"""The file that markers fill in."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.scale import Scale
from jaxuq.data.run_record import RunRecord, read_run_record, record_path
from jaxuq.data.tables import Table, read_table
from jaxuq.data.terminal import quoted
from jaxuq.data.writing import check_table_path, write_table

FORMAT_VERSION = 1
KEY = "review_key"
AUDIT = "random audit"
# Format, run, row number and a digest of the row. No spreadsheet takes it for a number or date.
_KEY = re.compile(r"jq(\d{1,9})-([0-9a-f]+)-(\d{1,12})-[0-9a-f]{4}")
_ID_NAME = re.compile(r"(?i:(^|[_ -])id)$|[a-z]I[dD]$")


@dataclass(frozen=True, eq=False)
class Predictions:
    """A table that `predict` wrote, with its run record."""

    table: Table
    record: RunRecord
    review: np.ndarray
    texts: list[str]
    questions: np.ndarray

    @classmethod
    def read(cls, path: Path, *, encoding: str = "utf-8", sheet: str | None = None) -> Self:
        record = read_run_record(path)
        if record is None:
            missing = record_path(path) if path.exists() else path
            raise InputError(
                f"{missing} does not exist. `jaxuq predict` writes a table and its "
                ".jaxuq.json file; move or rename them together."
            )
        text, per = record.columns.text, record.columns.per
        if text is None:
            raise InputError(f"{path} comes from a model of numeric features, which has no review.")
        table = read_table(
            path, encoding=encoding, sheet=sheet, columns=[text, "review"], every_row=True
        )
        flags = np.strings.lower(table.labels("review"))
        if (strays := np.flatnonzero(~np.isin(flags, ["true", "false"]))).size:
            raise InputError(f"In {table.where(strays[0])}, 'review' is neither true nor false.")
        questions = table.labels(per) if per else np.full(len(table), "")
        return cls(table, record, flags == "true", table.texts(text), questions)

    def scale(self, row: int, item: int) -> Scale | None:
        """None for a question that the model has not seen."""
        scales = self.record.scales.get(self.questions[row])
        return scales[item] if scales else None

    def key(self, row: int) -> str:
        content = f"{row} {self.questions[row]} {self.texts[row]}".encode(errors="replace")
        digest = hashlib.sha256(content).hexdigest()[:4]
        return f"jq{FORMAT_VERSION}-{self.record.run}-{row + 1}-{digest}"

    def row_of(self, key: str, where: str) -> int:
        """The row that a queue's key stands for."""
        source, parts = self.table.source, _KEY.fullmatch(key)
        if not parts:
            raise InputError(f"In {where}, the {KEY} {quoted(key)} is not as it was exported.")
        if int(parts[1]) > FORMAT_VERSION:
            raise InputError(f"The {KEY} in {where} is from a newer jaxuq. Upgrade to merge it.")
        if parts[2] != self.record.run:
            raise InputError(
                f"The answer in {where} is from another run of `jaxuq predict` than {source}. "
                "Merge it with the predictions that it was exported from."
            )
        row = int(parts[3]) - 1
        if not 0 <= row < len(self.table) or self.key(row) != key:
            raise InputError(
                f"The {KEY} in {where} matches no row of {source}. One of them was edited, or "
                "the predictions were sorted, after the export."
            )
        return row


def export_queue(
    predictions: Path,
    out: Path,
    *,
    audit: int = 0,
    show_scores: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the answers for review, riskiest first, with `audit` accepted ones mixed in.

    Returns a sentence that says what was written.
    """
    if audit < 0:
        raise InputError(f"--audit must be 0 or more, not {audit}.")
    if out.resolve() == predictions.resolve():
        raise InputError(f"The queue cannot replace {predictions}, which the merge needs.")
    check_table_path(out, overwrite=overwrite)
    run = Predictions.read(predictions, encoding=encoding, sheet=sheet)
    riskiest = np.argsort(-run.table.numbers("review_risk"), kind="stable")
    sent = riskiest[run.review[riskiest]]
    # Seeded by the run, so that exporting again cannot fish for a kinder sample.
    generator = np.random.default_rng(list(run.record.run.encode()))
    audited = generator.permutation(np.flatnonzero(~run.review))[:audit]
    rows = np.insert(sent, generator.integers(len(sent) + 1, size=len(audited)), audited)
    queue = Table.from_columns(_queue_columns(run, rows, show_scores))
    write_table(out, queue, overwrite=overwrite, spreadsheet_safe=True)
    return (
        f"Wrote {len(rows):,} answers to {out}: {len(sent):,} for review and {len(audited):,} "
        f"for the audit. Markers fill in {', '.join(map(repr, run.record.columns.targets))}."
    )


def _queue_columns(run: Predictions, rows: np.ndarray, show_scores: bool) -> dict[str, list]:
    """Other columns stay out, since they may hold earlier marks or say who the student is."""
    names, table = run.record.columns, run.table.take(rows)
    ids = [n for n in table.header if _ID_NAME.search(n) and table.header.count(n) == 1]
    shown = [*ids, *filter(None, (names.per, names.reference, names.text))]
    columns: dict[str, list] = {KEY: [run.key(row) for row in rows]}
    columns |= {table.name(name): table.texts(name) for name in shown}
    for item, target in enumerate(names.targets):
        columns[target] = [None] * len(rows)
        columns[f"{target}_scale"] = [_described(run.scale(row, item)) for row in rows]
        if show_scores:
            columns[f"{target}_pred"] = list(table.numbers(f"{target}_pred", allow_missing=True))
    if show_scores:  # The reason would tell markers which answers the machine was sure of.
        columns["review_reason"] = list(
            np.where(run.review[rows], table.texts("review_reason"), AUDIT)
        )
    return columns


def _described(scale: Scale | None) -> str:
    """In words, because a spreadsheet reads 0:3:1 as a time and 1-6 as a date."""
    return f"from {scale.low:g} to {scale.high:g} in steps of {scale.step:g}" if scale else ""
