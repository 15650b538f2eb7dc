"""How far the raters agree with each other, what promise that allows, and where they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from jaxuq.report.figures import Figures, mean_figures, pair_figures, plain_figures
from jaxuq.report.item import Item
from jaxuq.report.marked_file import MarkedFile
from jaxuq.tables.tables import Table

CONFIDENCE = 0.9


class Pair(NamedTuple):
    """Two raters on one question or, with no `question`, on all."""

    question: str | None
    first: str
    second: str
    figures: Figures

    @property
    def n(self) -> int:
        return self.figures["r"].n


class Disagreement(NamedTuple):
    """How the further raters' scores differ from the target's, over `n` answers that have both.

    Attributes:
        share: Of those answers, on which a further rater gives another score.
        squared: The mean squared difference between the two scores.
    """

    n: int
    share: float
    squared: float

    @property
    def interval(self) -> tuple[float, float]:
        """Of `share` (Clopper and Pearson). An answer counts once, however many marked it."""
        differ, tail = self.share * self.n, (1 - CONFIDENCE) / 2
        low = betaincinv(differ, self.n - differ + 1, tail) if differ else 0.0
        high = betaincinv(differ + 1, self.n - differ, 1 - tail) if differ < self.n else 1.0
        return float(low), float(high)

    @property
    def least_error_rate(self) -> float:
        """Below this no machine can go without review, if raters mark alike and independently.

        If an answer's likeliest score has the chance m, two raters agree with a chance from m² to
        m, and the best machine is right with m. So its error rate is from this up to `share`.

        >>> round(Disagreement(100, 0.19, 0.19).least_error_rate, 9)
        0.1
        """
        return float(1 - np.sqrt(1 - self.share))

    @property
    def least_rmse(self) -> float:
        """One rater's own noise, which is half of the squared difference between two."""
        return float(np.sqrt(self.squared / 2))


@dataclass(frozen=True, eq=False)
class RaterAgreement:
    """One target's raters. A pair is left out where no answer has both its scores.

    Attributes:
        pairs: Each pair's figures, as the mean over questions.
        disagreement: Over all questions. None without a scale, or without a row marked twice.
    """

    raters: list[str]
    pairs: list[Pair]
    pairs_by_question: list[Pair]
    disagreement: Disagreement | None
    disagreement_by_question: dict[str, Disagreement]

    def as_json(self) -> dict[str, Any]:
        return {
            "raters": self.raters,
            "pairs": list(map(_plain_pair, self.pairs)),
            "pairs_by_question": list(map(_plain_pair, self.pairs_by_question)),
            "disagreement": self.disagreement and plain_disagreement(self.disagreement),
            "disagreement_by_question": {
                question: plain_disagreement(found)
                for question, found in self.disagreement_by_question.items()
            },
        }


def rater_agreement(items: Sequence[Item]) -> RaterAgreement:
    """`items` are one target's questions, and have raters."""
    names, means = items[0].rater_names, []
    pairs = [pair for item in items for pair in _pairs(item)]
    for both in combinations(names, 2):
        if own := [pair.figures for pair in pairs if (pair.first, pair.second) == both]:
            means.append(Pair(None, *both, mean_figures(own)))
    each = [pair for pair in pairs if pair.question is not None]
    by_question = {
        item.question: found
        for item in items
        if item.question is not None and (found := disagreement([item]))
    }
    return RaterAgreement(list(names), means, each, disagreement(items), by_question)


def _pairs(item: Item) -> Iterator[Pair]:
    scores = dict(zip(item.rater_names, item.ratings.T, strict=True))
    for first, second in combinations(scores, 2):
        if not np.isnan(scores[first] + scores[second]).all():
            figures = pair_figures(scores[first], scores[second], item.scale)
            yield Pair(item.question, first, second, figures)


def disagreement(items: Sequence[Item]) -> Disagreement | None:
    """Where a row has several items, raters differ on it if they do on any, as in a promise."""
    scored = [(item, item.scale) for item in items if item.scale and item.raters is not None]
    if not scored:
        return None
    # The nth further rater of each target is taken to be one person.
    shape = (max(item.rows.max() for item, _ in scored) + 1, len(scored[0][0].rater_names) - 1)
    squares, counts = np.zeros(shape), np.zeros(shape)
    for item, scale in scored:
        levels = scale.snap(item.ratings)
        gaps = levels[:, 1:] - levels[:, :1]
        squares[item.rows] += np.nan_to_num(gaps**2)
        counts[item.rows] += ~np.isnan(gaps)
    twice = counts.any(axis=1)
    if not twice.any():
        return None
    squares, counts = squares[twice], counts[twice]
    share = (squares > 0).sum(axis=1) / (counts > 0).sum(axis=1)
    squared = squares.sum(axis=1) / counts.sum(axis=1)
    return Disagreement(int(twice.sum()), float(share.mean()), float(squared.mean()))


def plain_disagreement(found: Disagreement) -> dict[str, Any]:
    return {
        "n": found.n,
        "share": found.share,
        "interval": list(found.interval),
        "least_error_rate": found.least_error_rate,
        "least_rmse": found.least_rmse,
    }


def _plain_pair(pair: Pair) -> dict[str, Any]:
    return {
        "question": pair.question,
        "raters": [pair.first, pair.second],
        "n": pair.n,
        "metrics": plain_figures(pair.figures),
    }


class Dispute(NamedTuple):
    """One row's scores for one target.

    Attributes:
        row: The position in the table.
        scores: By rater, as numbers or as the scale's words. None where a rater gave none.
        gap: The steps of the scale from the lowest score to the highest.
    """

    row: int
    target: str
    question: str | None
    scores: dict[str, Any]
    gap: int


def find_disputes(marked: MarkedFile) -> list[Dispute]:
    """The widest first, by the share of its scale that the gap spans."""
    found = []
    for item in marked.items:
        if item.raters is None or item.scale is None:
            continue
        ratings, scale = item.ratings, item.scale
        levels = np.ma.array(scale.index(ratings), mask=np.isnan(ratings))
        gaps = (levels.max(axis=1) - levels.min(axis=1)).filled(0)
        for at in np.flatnonzero(gaps):
            scores = dict(zip(item.rater_names, scale.written(ratings[at]), strict=True))
            dispute = Dispute(int(item.rows[at]), item.target, item.question, scores, int(gaps[at]))
            found.append((-dispute.gap / (scale.count - 1), dispute.row, dispute))
    return [dispute for *_, dispute in sorted(found, key=lambda entry: entry[:2])]


def disputed_table(marked: MarkedFile, disputes: Sequence[Dispute], *, overwrite: bool) -> Table:
    """Each disputed row once and whole, with where it stood and each target's gap."""
    rows = list(dict.fromkeys(dispute.row for dispute in disputes))
    table = marked.table.take(np.array(rows, int))
    gaps = {(dispute.row, dispute.target): dispute.gap for dispute in disputes}
    added: dict[str, Any] = {"disputed_line": table.lines}
    for target in dict.fromkeys(item.target for item in marked.items):
        added[f"{target}_gap"] = [gaps.get((row, target)) for row in rows]
    return table.with_columns(added, overwrite=overwrite)


def plain_dispute(dispute: Dispute, table: Table) -> dict[str, Any]:
    fields = dispute._asdict()
    return {"line": table.lines[fields.pop("row")], **fields}
