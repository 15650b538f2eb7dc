"""An evaluation as one HTML page that needs no other file, no network and no script."""

from pathlib import Path
from typing import Any

import jinja2

from jaxuq import __version__
from jaxuq.core import atomic_file
from jaxuq.report import rater_wording, sections
from jaxuq.report.decision import decide
from jaxuq.report.evaluation import Evaluation
from jaxuq.report.glossary import TERMS, flag_sentence, shown
from jaxuq.tables.wording import printable

_DISPUTES = 25


def page_environment(*packages: str) -> jinja2.Environment:
    """The templates of these packages, beside the report's style sheet and parts."""
    loaders = [jinja2.PackageLoader(package) for package in (*packages, "jaxuq.report")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_as"] = format
    environment.globals["version"] = __version__
    return environment


def write_page(
    path: str | Path, evaluation: Evaluation, *, overwrite: bool, attacks: Any = None
) -> None:
    """`attacks` is an `attack_report.AttackReport`, if any were tried."""
    environment = page_environment()
    environment.globals.update(shown=shown, terms=TERMS, flag_sentence=flag_sentence)
    marked = evaluation.marked
    decision = decide(marked)
    template = "page.html" if marked.predicted else "raters_alone.html"
    page = environment.get_template(template).render(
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
        attacks=attacks,
        wording=rater_wording,
        disputes=rater_wording.quoted_disputes(evaluation, _DISPUTES, sections.EXCERPT_CHARACTERS),
    )
    with atomic_file(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
