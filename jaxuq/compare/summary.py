"""Means over folds and items, paired tests against the baseline, and their Markdown."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxuq.compare.config import FLOOR, Comparison
from jaxuq.compare.scores import COSTS, HEADINGS, quality_names
from jaxuq.data.terminal import printable
from jaxuq.metrics import paired_t_test

_SIGNIFICANT = 0.05
_PAPER = ["rmse", "r", "roc_auc"]
_IN_UNITS = ("rmse", "crps", "range_width")
_UNTESTED = ("mean_z2", "coverage", "range_width", *COSTS)


def summarise(folds: pd.DataFrame, baseline: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The means for each method and item, and for each method with `_sd` and `_p` columns.

    Spreads and tests are over items, or over folds where there is one item.
    """
    values = folds.drop(columns="rows")
    grouped = folds.groupby(["method", "item"], sort=False)
    by_item = grouped.mean().assign(rows=grouped["rows"].sum(), folds=grouped.size())
    one_item = len(folds.index.unique("item")) == 1
    units = values if one_item else by_item[values.columns]
    overall = units.groupby("method", sort=False).mean()
    overall = overall.join(units.groupby("method", sort=False).std().add_suffix("_sd"))
    if baseline in overall.index:
        for label in overall.index.drop(baseline):
            pair = values.loc[label].align(values.loc[baseline], join="inner", axis=0)
            own, other = pair if one_item else (side.groupby("item").mean() for side in pair)
            for name in values.columns.drop(list(_UNTESTED), errors="ignore"):
                overall.loc[label, f"{name}_p"] = float(paired_t_test(own[name], other[name]))
    return by_item, overall.assign(folds=by_item["folds"].groupby("method").max())


def markdown(comparison: Comparison, by_item: pd.DataFrame, overall: pd.DataFrame) -> str:
    items = by_item.index.unique("item")
    spread = len(items) == 1 and overall["folds"].max() > 1
    groups = [[*quality_names(overall), *COSTS]]
    if comparison.of_text:
        groups.insert(0, _PAPER)
    # Where items have different units, a mean of some metrics says nothing.
    done = set(_IN_UNITS if "relative_rmse" in overall else ()).union(*groups)
    groups.append([name for name in HEADINGS if name in overall and name not in done])
    parts = [_protocol(comparison, by_item)]
    for names in groups:
        rows = [
            [_escaped(label), *(_cell(row, name, spread and names is groups[0]) for name in names)]
            for label, row in overall.iterrows()
        ]
        parts.append(_table(["Method", *(HEADINGS[name] for name in names)], rows))
    notes = ["± is the standard deviation over folds."] * bool(spread)
    if "rmse_p" in overall and (len(items) > 1 or spread):
        notes.append(
            f"A star marks a difference from {_escaped(comparison.baseline)} at 5% in a paired "
            f"t-test over {'folds' if len(items) == 1 else 'items'}."
        )
    if "relative_rmse" in overall:
        notes.append(f"A relative figure is divided by that of {_escaped(comparison.baseline)}.")
    parts.append(" ".join(notes))
    by_item_names = ["qwk", "ood_auc"] if comparison.of_text else ["rmse", "nll", "ood_auc"]
    for name in by_item_names:
        if len(items) == 1 or name not in by_item:
            continue
        rows = [
            [_escaped(label), *(_number(by_item[name].get((label, i), np.nan)) for i in items)]
            for label in overall.index
        ]
        parts.append(_table([f"{HEADINGS[name]} by item", *map(_escaped, items)], rows))
    return "\n\n".join(filter(None, parts))


def _protocol(comparison: Comparison, by_item: pd.DataFrame) -> str:
    """What a reader needs beside the table: the data, the folds and each method's settings."""
    items = len(by_item.index.unique("item"))
    tested = by_item["rows"].groupby("method").sum().max()
    run = by_item["folds"].groupby("method").max()
    source = f"{comparison.folds} random folds"
    splits = ", ".join(table.splits.name for table in comparison.tables if table.splits)
    if splits or comparison.fold_column:
        source = f"the folds in {comparison.fold_column or splits}"
    files = ", ".join(table.path.name for table in comparison.tables)
    cap = f", on at most {comparison.max_rows:,} rows each" if comparison.max_rows else ""
    described = {
        entry.label: [
            *(f"{name} {value}" for name, value in entry.settings.items()),
            *[f"at most {entry.max_train_rows} training rows"] * bool(entry.max_train_rows),
            *[f"{run.get(entry.label, 0)} folds"] * bool(run.get(entry.label) != run.max()),
        ]
        for entry in comparison.methods
    }
    trained = [described[e.label] for e in comparison.methods if e.method != FLOOR] or [[]]
    common = [part for part in trained[0] if all(part in parts for parts in trained)]
    sentences = [
        f"{files}: {items} item{'s' * (items > 1)}{cap}; {run.max()} of {source}; "
        f"{tested:,} test scores.",
        *[f"Settings: {', '.join(common)}."] * bool(common),
    ]
    for label, parts in described.items():
        if own := [part for part in parts if part not in common]:
            sentences.append(f"{label}: {', '.join(own)}.")
    if "coverage" in by_item:
        sentences.append(f"Ranges aim at {comparison.coverage:g} coverage.")
    return _escaped(" ".join(sentences))


def _cell(row: pd.Series, name: str, spread: bool) -> str:
    if name.endswith("seconds") and not np.isnan(row[name]):
        return f"{row[name]:.1f}"
    if name in COSTS:
        return _number(row[name])
    text = _number(row[name])
    if spread and not np.isnan(row[f"{name}_sd"]):
        text += f" ± {_number(row[f'{name}_sd'])}"
    return text + "*" * bool(row.get(f"{name}_p", 1.0) < _SIGNIFICANT)


def _number(value: float) -> str:
    if np.isnan(value):
        return "n/a"
    return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1000 else f"{value:.3g}"


def _table(header: list[str], rows: Sequence[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<\[*`])", r"\\\1", printable(text))
