"""Results as one HTML page that needs no other file, no network and no script."""

from collections.abc import Mapping
from pathlib import Path

from jaxuq.bench import tables
from jaxuq.bench.plots import speed_charts
from jaxuq.bench.results import Record
from jaxuq.core import atomic_file
from jaxuq.report.page import page_environment
from jaxuq.tables.wording import printable


def write_page(path: Path, sweeps: Mapping[str, Record], *, overwrite: bool) -> None:
    environment = page_environment("jaxuq.bench")
    workloads = tables.by_workload(r for sweep in sweeps.values() for r in sweep["results"])
    sections = [
        (tables.workload_title(results[0]), speed_charts(sweeps, results[0]), table)
        for results, table in zip(workloads, tables.comparison_tables(sweeps), strict=True)
    ]
    page = environment.get_template("benchmark.html").render(
        sweeps=sweeps,
        sections=sections,
        describe=tables.describe,
        result_tables=tables.result_tables,
    )
    with atomic_file(path, overwrite=overwrite) as draft:
        draft.write_text("\n".join(map(printable, page.split("\n"))), encoding="utf-8")
