"""Means over folds and items, and paired tests against the baseline."""

import pandas as pd

from jaxuq.compare.scores import COSTS
from jaxuq.metrics import paired_t_test

_UNTESTED = ["mean_z2", "coverage", "range_width", *COSTS]


def summarise(folds: pd.DataFrame, baseline: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The means for each method and item, and for each method with `_sd` and `_p` columns.

    Spreads and tests are over items, or over folds where there is one item.
    """
    values = folds.drop(columns="rows")
    grouped = folds.groupby(["method", "item"], sort=False)
    by_item = grouped.mean().assign(rows=grouped["rows"].sum(), folds=grouped.size())
    one_item = len(folds.index.unique("item")) == 1
    units = values if one_item else by_item[values.columns]
    by_method = units.groupby("method", sort=False)
    overall = by_method.mean().join(by_method.std().add_suffix("_sd"))
    if baseline in overall.index:
        for label in overall.index.drop(baseline):
            # Only the folds that both have run.
            own, other = values.loc[label].align(values.loc[baseline], join="inner", axis=0)
            if not one_item:
                own, other = own.groupby("item").mean(), other.groupby("item").mean()
            for name in values.columns.drop(_UNTESTED, errors="ignore"):
                overall.loc[label, f"{name}_p"] = float(paired_t_test(own[name], other[name]))
    return by_item, overall.assign(folds=by_item["folds"].groupby("method").max())
