"""An evaluation as one HTML page that needs no other file, no network and no script."""

from pathlib import Path

import jinja2

from jaxuq import __version__
from jaxuq.data.files import atomic_file
from jaxuq.data.terminal import printable
from jaxuq.report import sections
from jaxuq.report.decision import decide
from jaxuq.report.evaluation import Evaluation
from jaxuq.report.glossary import TERMS, flag_sentence, shown


def write_page(path: str | Path, evaluation: Evaluation, *, overwrite: bool) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxuq.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(shown=shown, terms=TERMS, flag_sentence=flag_sentence)
    environment.filters["format_as"] = format
    marked = evaluation.marked
    decision = decide(marked)
    page = environment.get_template("page.html").render(
        version=__version__,
        name=printable(Path(marked.table.source).name),
        evaluation=evaluation,
        flagged={
            (flag.target, flag.question, flag.subgroup, flag.group, flag.metric)
            for flag in evaluation.flags
        },
        scored=any(item.scale for item in marked.items),
        decision=decision,
        decision_chart=decision and sections.decision_chart(decision),
        comparisons=sections.comparisons(marked.items),
        error_rows=sections.error_rows(evaluation),
        reliability=sections.reliability_chart(marked.items),
        doubts=sections.doubt_chart(marked.items),
        mistakes=sections.worst_mistakes(marked),
    )
    with atomic_file(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
