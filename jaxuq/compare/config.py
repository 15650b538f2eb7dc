"""The YAML file that describes a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.data.config import read_config
from jaxuq.functional.conformal import rows_for_coverage

FLOOR = "ridge"


@dataclass(frozen=True)
class Entry:
    """One row of the table: a method with its settings."""

    method: str
    label: str
    settings: dict[str, Any]
    run_folds: int | None
    max_train_rows: int | None


@dataclass(frozen=True)
class Comparison:
    """docs/compare.md describes each key."""

    data: Path
    columns: Columns
    methods: list[Entry]
    scale: list[str]
    questions: list[str]
    max_rows: int | None
    separate_targets: bool
    folds: int
    fold_column: str | None
    splits: Path | None
    coverage: float
    baseline: str
    seed: int


_ENTRY_KEYS = [field.name for field in fields(Entry)]
_KEYS = [
    *(field.name for field in fields(Comparison) if field.name != "columns"),
    *("target", "text", "reference", "per", "features"),
    *("settings", "calibration", "run_folds", "max_train_rows"),
]


def read_comparison(path: str | Path) -> Comparison:
    config = _Section(read_config(path), _KEYS, str(path))
    columns = Columns(
        targets=config.names("target"),
        text=config.name("text"),
        reference=config.name("reference"),
        per=config.name("per"),
        features=config.names("features"),
    )
    data, splits = config.name("data"), config.name("splits")
    if not (data and columns.targets and config.values.get("methods")):
        raise InputError(f"{path} needs data, target and methods.")
    if bool(columns.text) == bool(columns.features):
        raise InputError(f"{path} needs either text or features.")
    if sum(key in config.values for key in ("folds", "fold_column", "splits")) > 1:
        raise InputError(f"{path} may give only one of folds, fold_column and splits.")
    if config.names("questions") and not columns.per:
        raise InputError(f"{path} lists questions, so it needs per: the column that holds them.")
    seed = config.count("seed", least=0) or 0
    shared = {"seed": seed, "calibration": config.share("calibration", 0.2)}
    listed = config.get("methods", list, "a list")
    methods = [_entry(entry, config, shared) for entry in listed]
    if columns.text and not any(entry.method == FLOOR for entry in methods):
        methods.insert(0, _entry(FLOOR, config, shared))
    labels = [entry.label for entry in methods]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"{path} lists {repeated[0]!r} twice. Give each its own label.")
    if (baseline := config.name("baseline")) and baseline not in labels:
        raise InputError(f"The baseline {baseline!r} is not among the methods of {path}.")
    rows_for_coverage(coverage := config.share("coverage", 0.9))
    return Comparison(
        data=Path(data),
        columns=columns,
        methods=methods,
        scale=config.names("scale"),
        questions=config.names("questions"),
        max_rows=config.count("max_rows"),
        separate_targets=bool(config.get("separate_targets", bool, "true or false")),
        folds=config.count("folds", least=2) or 5,
        fold_column=config.name("fold_column"),
        splits=Path(splits) if splits else None,
        coverage=coverage,
        baseline=baseline or "ensemble",
        seed=seed,
    )


def _entry(given: Any, config: "_Section", shared: dict[str, Any]) -> Entry:
    values = given if isinstance(given, dict) else {"method": given}
    entry = _Section(values, _ENTRY_KEYS, f"a method of {config.where}")
    if not (method := entry.name("method")):
        raise InputError(f"Each of the methods in {config.where} needs a name, as method: NAME.")
    # The floor has no encoder, so settings for all methods do not touch it.
    sections = [entry] if method == FLOOR else [config, entry]
    settings = dict(shared)
    for section in sections:
        settings |= section.get("settings", dict, "lines of the form 'name: value'") or {}
    return Entry(
        method=method,
        label=entry.name("label") or method,
        settings={str(name): value for name, value in settings.items()},
        run_folds=entry.count("run_folds") or config.count("run_folds"),
        max_train_rows=entry.count("max_train_rows") or config.count("max_train_rows"),
    )


class _Section:
    """A YAML mapping, with checked access."""

    def __init__(self, values: Mapping[str, Any], keys: list[str], where: str) -> None:
        self.values, self.where = values, where
        for key in values.keys() - keys:
            close = get_close_matches(str(key), keys, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(keys)}."
            raise InputError(f"The key {key!r} in {where} is unknown. {hint}")

    def get(self, key: str, kind: Any, wanted: str) -> Any:
        value = self.values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self._fault(key, wanted)
        return value

    def name(self, key: str) -> str | None:
        value = self.get(key, str | int, "one name")
        return None if value is None else str(value)

    def names(self, key: str) -> list[str]:
        value = self.get(key, str | int | float | list, "a name or a list of names")
        names = [] if value is None else value if isinstance(value, list) else [value]
        return list(dict.fromkeys(map(str, names)))

    def count(self, key: str, least: int = 1) -> int | None:
        wanted = f"a whole number of at least {least}"
        if (value := self.get(key, int, wanted)) is not None and value < least:
            raise self._fault(key, wanted)
        return value

    def share(self, key: str, default: float) -> float:
        value = self.get(key, int | float, "a share, such as 0.5")
        if value is not None and not 0 <= value < 1:
            raise self._fault(key, "a share, such as 0.5")
        return default if value is None else float(value)

    def _fault(self, key: str, wanted: str) -> InputError:
        return InputError(f"In {self.where}, {key} must be {wanted}, not {self.values[key]!r}.")
