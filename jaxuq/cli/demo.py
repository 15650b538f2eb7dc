"""`jaxuq demo`."""

import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxuq.cli.options import Overwrite
from jaxuq.core import InputError, atomic_folder, check_writable
from jaxuq.tables.columns import Columns

if TYPE_CHECKING:
    from jaxuq.tables.tables import Table

_EXAMPLE = Path(__file__).parent / "example"
_OUTPUTS = ("model", "scored.csv", "scored.csv.jaxuq.json", "queue.xlsx", "report.html", "marking")
_SHOWN_OF_EACH_KIND = 3


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to put the results.")] = Path(
        "jaxuq-demo"
    ),
    encoder: Annotated[
        str | None, Option(metavar="NAME_OR_DIR", help="A Hugging Face name or a folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """On a small synthetic example: train, score and report, and mark an exam from no marks."""
    from jaxuq.report.evaluation import evaluate_marked
    from jaxuq.report.marked_file import read_marked_file
    from jaxuq.report.page import write_page
    from jaxuq.scoring.answer_tables import AnswerColumns, train_on_texts
    from jaxuq.scoring.review.policy import Policy
    from jaxuq.scoring.review.queue import export_queue
    from jaxuq.tables.predicting import predict_file
    from jaxuq.tables.tables import read_table

    model, scored, _, queue, report, marking = paths = [out / name for name in _OUTPUTS]
    if not overwrite and any(path.exists() for path in paths):
        raise InputError(f"{out} holds an earlier demo. Give --overwrite, or another --out.")
    check_writable(model, overwrite=overwrite, folder=True)
    print(
        "The answers are synthetic, and scored from 0 to 3. The question: why does the outside "
        "of a cold can get wet?\n",
        flush=True,
    )
    arguments = {"encoder": encoder, "epochs": 6}
    scorer = train_on_texts(
        read_table(_EXAMPLE / "train.csv"), Columns(["score"], "answer"), arguments, {}, None
    )
    scorer.save(model, overwrite=overwrite)
    # The example has too few calibration rows for a promise about the error rate.
    maker = AnswerColumns(scorer, Policy(review_share=0.3))
    predict_file(maker, _EXAMPLE / "new.csv", scored, overwrite=overwrite)
    _show_examples(read_table(scored))
    print(f"\n{maker.decision.statement}\n{maker.decision.errors}\n")
    export_queue(scored, queue, audit=10, ignore_scores=True, overwrite=overwrite)
    marked = read_marked_file(scored, ["score"], raters=["second_score"], subgroups=["group"])
    write_page(report, evaluate_marked(marked), overwrite=overwrite)
    _mark_from_nothing(marking, encoder)
    print(f"Model:   {model}\nScores:  {scored}\nQueue:   {queue}\nReport:  {report}")
    print(f"Marking: {marking / 'report.html'}")


def _mark_from_nothing(folder: Path, encoder: str | None) -> None:
    """`jaxuq mark` on the training answers, whose hidden scores play the marker."""
    from jaxuq import marking
    from jaxuq.marking.commands import rehearse
    from jaxuq.tables.tables import read_table

    exam = _EXAMPLE / "train.csv"
    scores = read_table(exam).numbers("score")
    print(
        f"With no marks yet, `jaxuq mark` asks for as few as it can. Here are {len(scores)} "
        "answers, of which at most 10% may end with a wrong score.\n"
        "  round  marked  wrong at most",
        flush=True,
    )
    with atomic_folder(folder, overwrite=True) as draft:
        marking.start(
            exam,
            draft,
            text="answer",
            target="score",
            scale="0:3:1",
            max_error_rate=0.1,
            seed=0,
            encoder=encoder,
            ignore_scores=True,
            save_model=False,
        )
        for number, status in enumerate(rehearse(draft, "score", scores.tolist())):
            print(f"  {number:5}  {status.marked:6}  {status.error_bound:13.1%}", flush=True)
    wrong = read_table(folder / "final.csv").numbers("score_final") != scores
    print(f"The bound holds with 90% confidence. In fact {wrong.mean():.1%} are wrong.\n")


def _show_examples(scored: "Table") -> None:
    """A few answers for each of the model's verdicts, in full and at the width of the terminal."""
    answers, reasons = scored.texts("answer"), scored.texts("review_reason")
    human, machine, p_error = map(scored.numbers, ("score", "score_pred", "score_p_error"))
    surest_first = sorted(range(len(scored)), key=lambda row: p_error[row])
    unusual = [row for row, kind in enumerate(scored.texts("kind")) if kind == "off-topic"]
    unusual = [row for row in unusual if reasons[row]]
    groups = {
        "Accepted: the model is most sure of these": [r for r in surest_first if not reasons[r]],
        "To a person: the model finds these ambiguous": [
            row for row in reversed(surest_first) if reasons[row] and row not in unusual
        ],
        "To a person: these are off-topic": unusual,
    }
    width = min(shutil.get_terminal_size().columns, 100)
    for heading, rows in groups.items():
        print(f"\n{heading}\n  human  machine  risk  answer")
        for row in rows[:_SHOWN_OF_EACH_KIND]:
            # The model's odds mean nothing for an answer unlike any that it has seen.
            chance = "-" if row in unusual else f"{p_error[row]:.0%}"
            figures = f"  {human[row]:5g}  {machine[row]:7g}  {chance:>4}  "
            lines = textwrap.wrap(answers[row], max(width - len(figures), 40)) or ["(empty)"]
            print(figures + ("\n" + " " * len(figures)).join(lines))
    print("\nThe risk is the model's own estimate of the chance that its score is wrong.")
