"""A whole comparison: from its config to the tables and plots in its folder."""

from pathlib import Path

from jaxuq.compare.config import read_comparison
from jaxuq.compare.fitting import check_methods
from jaxuq.compare.folds import read_folded_data
from jaxuq.compare.markdown import markdown
from jaxuq.compare.plots import draw_plots
from jaxuq.compare.running import run_folds
from jaxuq.compare.scores import score_folds
from jaxuq.compare.summary import summarise
from jaxuq.core import atomic_file, check_writable
from jaxuq.tables.tables import Table
from jaxuq.tables.writing import write_table


def run_comparison(
    config: Path,
    out: Path,
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    overwrite: bool = False,
) -> str:
    """Run the folds that `out` lacks, and write its tables and plots. Returns the Markdown."""
    comparison = read_comparison(config)
    resumed = (out / "folds").is_dir()
    check_writable(out / "folds" if resumed else out, overwrite=overwrite or resumed, folder=True)
    check_methods(comparison)
    datasets = read_folded_data(comparison, encoding=encoding, sheet=sheet)
    (out / "folds").mkdir(parents=True, exist_ok=True)
    results = run_folds(comparison, datasets, out, again=overwrite)
    labels = [entry.label for entry in comparison.methods]
    items = list(dict.fromkeys(result.item for result in results))
    results.sort(key=lambda one: (labels.index(one.label), items.index(one.item), one.fold))

    folds = score_folds(results, comparison.baseline)
    by_item, overall = summarise(folds, comparison.baseline)
    for stem, frame in (("folds", folds), ("items", by_item), ("results", overall)):
        columns = {name: values.to_numpy() for name, values in frame.reset_index().items()}
        write_table(out / f"{stem}.csv", Table.from_columns(columns), overwrite=True)
    report = markdown(comparison, by_item, overall)
    with atomic_file(out / "results.md", overwrite=True) as draft:
        draft.write_text(report + "\n", "utf-8")
    draw_plots(out, results, folds, overall)
    return report
