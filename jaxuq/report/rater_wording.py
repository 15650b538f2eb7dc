"""What the raters' agreement means, in the sentences and rows of the terminal and the page."""

from typing import NamedTuple

from jaxuq.report.evaluation import Evaluation
from jaxuq.report.glossary import column_head, shown
from jaxuq.report.raters import CONFIDENCE, Disagreement, Dispute, RaterAgreement
from jaxuq.tables.wording import counted, percent

NOT_MARKED_TWICE = "No answer has a score from two raters, so they cannot be compared."
_ASSUMPTION = (
    "This assumes that markers are equally good, do not see each other's scores, and marked a "
    "random sample twice."
)
# In standard deviations. Markers who share a rubric are a tenth or two apart.
_FAR_APART = 1.0
_OF_A_PAIR = ("qwk", "kappa", "exact_agreement", "adjacent_agreement", "r", "smd")


class QuotedDispute(NamedTuple):
    place: str
    text: str | None
    scores: dict[str, str]


def promise_sentences(found: Disagreement, target: str | None) -> list[str]:
    """With no `target`, for a difference on any of several."""
    low, high = found.interval
    what = f"differs from {target}" if target else "differs on at least one item"
    first = (
        f"A second marker {what} on {found.share:.1%} of the {counted(found.n, 'answer')} marked "
        f"twice ({low:.1%} to {high:.1%}, with {percent(CONFIDENCE)} confidence)."
    )
    if not found.share:
        return [first, "As far as these answers show, the markers set no limit to a promise."]
    return [
        first,
        "A promise counts the markers' own slips against the machine. With no review, even the "
        f"best possible machine would be wrong on {found.least_error_rate:.1%} to "
        f"{found.share:.1%} of answers, with an RMSE of at least {found.least_rmse:.2g}.",
        f"So a --max-error-rate under {found.least_error_rate:.2g} needs review whatever the "
        f"model, and one under {found.share:.2g} asks it to beat a second marker.",
    ]


def cautions(agreement: RaterAgreement) -> list[str]:
    """What the limits rest on, and the pairs that plainly break it."""
    far = [pair for pair in agreement.pairs if abs(pair.figures["smd"].value) > _FAR_APART]
    return [_ASSUMPTION] + [
        f"{pair.first} and {pair.second} are far apart on average. Do they use the same scale?"
        for pair in far
    ]


def pair_rows(agreement: RaterAgreement, per: str | None) -> list[list[str]]:
    """A head, each pair on each question, and then each pair's mean."""
    names = [name for name in _OF_A_PAIR if any(name in p.figures for p in agreement.pairs)]
    rows = [[per or "", "Raters", "n", *map(column_head, names)]]
    for pair in [*agreement.pairs_by_question, *agreement.pairs]:
        question = "mean" if pair.question is None else pair.question or "(blank)"
        figures = [shown(name, pair.figures.get(name)) for name in names]
        rows.append([question, f"{pair.first} and {pair.second}", f"{pair.n:,}", *figures])
    return rows if per else [row[1:] for row in rows]


def promise_rows(agreement: RaterAgreement, per: str | None) -> list[list[str]]:
    """A head, and what the markers allow on each question. Empty without questions."""
    rows = [
        [
            question or "(blank)",
            f"{found.n:,}",
            f"{found.share:.1%}",
            "{:.1%} to {:.1%}".format(*found.interval),
            f"{found.least_error_rate:.1%}",
            f"{found.least_rmse:.2f}",
        ]
        for question, found in agreement.disagreement_by_question.items()
    ]
    interval = f"{percent(CONFIDENCE)} interval"
    head = [per or "", "n", "Markers differ", interval, "Least error rate", "Least RMSE"]
    return [head, *rows] if rows else []


def dispute_count(evaluation: Evaluation, listed: int) -> str:
    answers = len({dispute.row for dispute in evaluation.disputes})
    far = len({dispute.row for dispute in evaluation.disputes if dispute.gap > 1})
    said = f"Markers differ on {counted(answers, 'answer')}, and on {far:,} by more than one step."
    if len(evaluation.disputes) > listed:
        said += f" These are the {listed} widest gaps; --disputed FILE writes them all."
    return said


def quoted_disputes(evaluation: Evaluation, most: int, width: int) -> list[QuotedDispute]:
    """The widest, with `width` characters of each answer."""
    marked = evaluation.marked
    return [
        QuotedDispute(
            marked.place(dispute.row, dispute.target, dispute.question),
            marked.excerpt(dispute.row, width),
            _given_scores(dispute),
        )
        for dispute in evaluation.disputes[:most]
    ]


def _given_scores(dispute: Dispute) -> dict[str, str]:
    given = {rater: score for rater, score in dispute.scores.items() if score is not None}
    return {rater: s if isinstance(s, str) else f"{s:.5g}" for rater, s in given.items()}
