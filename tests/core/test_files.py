import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from jaxuq.core.errors import InputError
from jaxuq.core.files import atomic_file, atomic_folder, check_writable
from jaxuq.tables.tables import Table
from jaxuq.tables.writing import write_table


def contents(folder):
    paths = folder.rglob("*")
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in paths}


@contextmanager
def full_disk():
    """The system refuses to let a file pass 2,000 bytes, as it would with no room left."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "a").write_text("old")
    return tmp_path / "model"


def test_checking_creates_nothing(tmp_path):
    check_writable(tmp_path / "new" / "deep" / "t.csv", overwrite=False)
    check_writable(tmp_path, overwrite=False, folder=True)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a", {"overwrite": False}, "`overwrite=True`"),
        (".", {"overwrite": False, "folder": True}, "`overwrite=True`"),
        (".", {"overwrite": True}, "not a file"),
        ("a", {"overwrite": True, "folder": True}, "not a folder"),
        ("a/b", {"overwrite": True}, "Cannot write"),
        ("n" * 300, {"overwrite": True}, "Cannot write"),
    ],
    ids=range(6),
)
def test_paths_that_cannot_be_written(model, name, options, message):
    with pytest.raises(InputError, match=message):
        check_writable(model / name, **options)


def test_the_working_folder_is_never_replaced(model, monkeypatch):
    monkeypatch.chdir(model)
    with pytest.raises(InputError, match="working folder"):
        check_writable("..", overwrite=True, folder=True)


def test_a_file_appears_at_the_end_and_stays_private(model):
    (model / "a").chmod(0o600)
    with atomic_file(model / "a", overwrite=True) as draft:
        draft.write_text("new")
        assert (model / "a").read_text() == "old"
    assert (contents(model), (model / "a").stat().st_mode & 0o777) == ({"a": "new"}, 0o600)


def test_a_file_that_appeared_meanwhile_is_kept(tmp_path):
    def write():
        with atomic_file(tmp_path / "t", overwrite=False) as draft:
            draft.write_text("ours")
            (tmp_path / "t").write_text("theirs")

    with pytest.raises(InputError, match="already exists"):
        write()
    assert contents(tmp_path) == {"t": "theirs"}


def replace_folder(path, content):
    with atomic_folder(path, overwrite=True) as draft:
        (draft / "b").write_text(content)


def test_a_folder_is_replaced_whole(model):
    replace_folder(model, "new")
    assert contents(model.parent) == {"model": False, "model/b": "new"}


def test_an_interruption_between_the_renames_restores_the_old_folder(model, monkeypatch):
    rename = Path.rename

    def interrupted(source, target):
        if (source / "b").exists():
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replace_folder(model, "new")
    assert contents(model.parent) == {"model": False, "model/a": "old"}


def test_a_full_disk_leaves_the_old_folder(model):
    with pytest.raises(InputError, match="Cannot write"), full_disk():
        replace_folder(model, "x" * 5000)
    assert contents(model.parent) == {"model": False, "model/a": "old"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_full_disk_leaves_the_old_table(tmp_path, suffix, rows):
    path, rng = tmp_path / f"t.{suffix}", np.random.default_rng(0)
    table = Table.from_columns({"x": [rng.bytes(4000 // rows).hex() for _ in range(rows)]})
    write_table(path, table, overwrite=False)  # Imports the format while there is room.
    path.write_text("old")
    with pytest.raises(InputError, match="Cannot write"), full_disk():
        write_table(path, table, overwrite=True)
    assert contents(tmp_path) == {path.name: "old"}
