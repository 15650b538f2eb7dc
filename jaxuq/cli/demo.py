"""`jaxuq demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxuq.cli.options import Overwrite
from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError

if TYPE_CHECKING:
    from jaxuq.data.tables import Table

_EXAMPLE = Path(__file__).parents[1] / "data" / "example"
_OUTPUTS = ("model", "scored.csv", "scored.csv.jaxuq.json", "queue.xlsx", "report.html")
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
    """Train on a small synthetic example, score new answers, and make a queue and a report."""
    from jaxuq.data.files import check_writable
    from jaxuq.data.tables import read_table
    from jaxuq.estimators.answer_columns import AnswerColumns
    from jaxuq.estimators.batch import predict_file
    from jaxuq.estimators.table_training import train_on_texts
    from jaxuq.report.evaluation import evaluate_marked
    from jaxuq.report.marked_file import read_marked_file
    from jaxuq.report.page import write_page
    from jaxuq.review.policy import Policy
    from jaxuq.review.queue import export_queue

    model, scored, _, queue, report = paths = [out / name for name in _OUTPUTS]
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
    _show_kinds(read_table(scored))
    print(f"\n{maker.decision.statement}\n")
    export_queue(scored, queue, audit=10, ignore_scores=True, overwrite=overwrite)
    marked = read_marked_file(scored, ["score"], raters=["second_score"], subgroups=["group"])
    write_page(report, evaluate_marked(marked), overwrite=overwrite)
    print(f"Model:   {model}\nScores:  {scored}\nQueue:   {queue}\nReport:  {report}")


def _show_kinds(scored: "Table") -> None:
    """The first answers of each kind, by the example's own labels."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table("kind", "answer", "human", "machine", "P(wrong)", "to a person?", box=box.SIMPLE)
    kinds, answers, reasons = map(scored.texts, ("kind", "answer", "review_reason"))
    human, machine, p_error = map(scored.numbers, ("score", "score_pred", "score_p_error"))
    for kind in ("sure", "ambiguous", "off-topic"):
        for row in [row for row, its in enumerate(kinds) if its == kind][:_SHOWN_OF_EACH_KIND]:
            figures = f"{human[row]:g}", f"{machine[row]:g}", f"{p_error[row]:.0%}"
            shown.add_row(kind, Text(answers[row]), *figures, reasons[row] or "no")
        shown.add_row()
    Console().print(shown)
