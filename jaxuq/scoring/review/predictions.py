"""A table that `predict` or `review merge` wrote, and the `review_key` of each of its rows."""

import hashlib
import logging
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxuq.core import InputError, Scale
from jaxuq.scoring.review.stored import has_type
from jaxuq.tables.added_columns import HUMAN, MACHINE, NO_PROMISE, score_sources
from jaxuq.tables.run_record import RunRecord, read_run_record, record_path
from jaxuq.tables.scores import ScaleOf, question_column, read_scores, scales_saved
from jaxuq.tables.tables import Table, read_table
from jaxuq.tables.wording import counted

FORMAT_VERSION = 1
KEY = "review_key"
# No spreadsheet takes a key for a number or a date.
_KEY = re.compile(
    r"jq(?P<version>\d{1,9})-(?P<run>[0-9a-f]+)-(?P<row>\d{1,12})-(?P<check>[0-9a-f]{4})"
    r"(?:-a(?P<audit>\d{1,12}))?(?P<ignores>-i)?(?:-s(?P<settles>(?:[0-9a-f]{6})+))?"
)
_ID_NAME = re.compile(r"(?i:(^|[_ -])id)$|[a-z]I[dD]$")
logger = logging.getLogger(__name__)

_FALSE_ALARM = 0.01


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
        columns, items = record.columns, {len(scales) for scales in record.scales.values()}
        if not has_type(record, RunRecord) or items - {len(columns.targets)} or not columns.targets:
            raise InputError(f"{record_path(path)} is damaged. Restore it from a copy.")
        if columns.text is None:
            raise InputError(f"{path} comes from a model of numeric features, which has no review.")
        needed = [columns.text, "review"]
        table = read_table(path, encoding=encoding, sheet=sheet, columns=needed)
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


# Only people's scores may stand for the truth, and only a random sample may support a promise.
def columns_of_marks(path: Path, targets: list[str]) -> list[str]:
    """Where a file has people's scores for these targets. A merged one has them in `T_final`."""
    record = read_run_record(path)
    if record and record.merged and not record.ignores_scores and record.columns.targets == targets:
        return [f"{target}_final" for target in targets]
    return targets


def human_scores_only(table: Table, name: str, scores: np.ndarray) -> np.ndarray:
    """A column's scores, with NaN for those that `review merge` took from the machine."""
    sources = score_sources(table, name)
    if sources is None or not (sources == MACHINE).any():
        return scores
    count = counted(int((sources == MACHINE).sum()), "score")
    logger.warning(f"Left out {count} in {name!r} that the machine gave. Only a person's count.")
    return np.where(sources == MACHINE, np.nan, scores)


def picked_for_review(table: Table, targets: list[str], scored: np.ndarray) -> np.ndarray:
    """Whether each row has its scores because review chose it, and so is no random draw.

    Rows that were pasted in from elsewhere have nothing in review's columns, and are not picked.
    """
    picked = _filled(table, KEY)
    predicted = _filled(table, "review_risk") & _filled(table, "review")
    sources = [found for name in targets if (found := score_sources(table, name)) is not None]
    merged = (np.array(sources) != "").any(axis=0) if sources else np.zeros(len(table), bool)
    all_human = np.isin(np.array(sources)[:, merged], [HUMAN, ""]).all() if sources else True
    if not all_human or _marks_follow_risk(table.take(predicted), scored[predicted]):
        picked |= merged | predicted
    return picked


def _marks_follow_risk(table: Table, scored: np.ndarray) -> bool:
    """Whether a table of predictions was cut down to a queue's rows, or marked only there."""
    if not scored.any():
        return False
    record = read_run_record(table.source)
    all_were_sent = record and record.promise and record.promise.review_share == 1
    if table.find("review_reason") and not all_were_sent:
        reasons = set(table.texts("review_reason"))
        # Every accepted row that was not audited has an empty reason.
        if "" not in reasons and NO_PROMISE not in reasons:
            return True
    from scipy.stats import mannwhitneyu  # Slow to import, and `evaluate` never gets here.

    risk = table.numbers("review_risk", allow_infinite=True)
    return not scored.all() and mannwhitneyu(risk[scored], risk[~scored]).pvalue < _FALSE_ALARM


def _filled(table: Table, name: str) -> np.ndarray:
    texts = table.texts(name) if table.find(name) else [""] * len(table)
    return np.array([bool(text.strip()) for text in texts], bool)
