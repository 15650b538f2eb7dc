"""The few plain sentences that open an evaluation."""

from jaxuq.report.evaluation import Evaluation
from jaxuq.report.glossary import shown
from jaxuq.scoring.review.error_sides import question_lines
from jaxuq.tables.wording import counted


def lead_lines(evaluation: Evaluation, target: str) -> list[str]:
    """How good one target's predictions are, which way they err, and what review leaves."""
    results = [result for result in evaluation.results if result.item.target == target]
    figures, item = evaluation.targets[target].figures, results[0].item
    rows = sum(int(result.item.judged.sum()) for result in results)
    if not rows:
        return ["No row has both a prediction and a true value, so there is nothing to judge."]
    if item.classes:
        right = sum(int((result.item.wrong == 0).sum()) for result in results)
        return [f"The label is right in {right:,} of {counted(rows, 'row')} ({right / rows:.1%})."]
    if (errors := evaluation.errors(target)) is None:
        miss = shown("rmse", figures["rmse"])
        return [f"Over {counted(rows, 'row')}, a prediction typically misses by {miss} (RMSE)."]

    sides = errors.of_all
    right = sides.scores - sides.wrong
    lines = [
        f"The machine gave the marker's score to {right:,} of {counted(sides.scores, 'answer')} "
        f"({right / sides.scores:.1%})." + (f" The others were {sides}." if sides.wrong else "")
    ]
    if (raters := figures.get("rater_exact_agreement")) and not raters.reason:
        lines.append(f"Two markers give the same score {raters.value:.1%} of the time.")
    accepted = errors.of_accepted
    if accepted is not None and not accepted.scores:
        lines.append("Every answer goes to a person.")
    elif accepted is not None and accepted.scores < sides.scores:
        lines.append(
            f"{sides.scores - accepted.scores:,} go to a person. Among the {accepted.scores:,} "
            f"that are accepted, the machine got {accepted.wrong:,} wrong "
            f"({accepted.wrong / accepted.scores:.1%})"
            + (f": {accepted}." if accepted.wrong else ".")
        )
    by_question = {name: of.of_all for name, of in evaluation.errors_by_question(target).items()}
    if by_question and sides.wrong:
        lines += ["Wrong scores by question:", *question_lines(by_question)]
    return lines


def flag_count(evaluation: Evaluation) -> list[str]:
    if evaluation.flags:
        return [
            f"Outside the usual limits: {counted(len(evaluation.flags), 'figure')}, listed last."
        ]
    return ["No figure is flagged."] if any(r.item.scale for r in evaluation.results) else []
