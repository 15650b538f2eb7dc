import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxuq import Scorer
from tests.tiny import answers

INPUTS = Path(__file__).parents[1] / "inputs"
COLUMNS = ("--text", "answer", "--target", "score")


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def weights(model):
    return (model / "members-0.safetensors").read_bytes()


@pytest.fixture
def train(cli, tiny_encoder, tmp_path):
    def run(name, *more, out="model"):
        quick = ("--encoder", tiny_encoder, "--members", 2, "--epochs", 2)
        return cli("train", INPUTS / name, *COLUMNS, "--out", tmp_path / out, *quick, *more)

    return run


def test_from_a_file_to_scores_and_their_evaluation(train, cli, tmp_path):
    done = train("clean.csv")
    assert done.status == 0, done.err
    assert "preset fast" in done.err
    assert "0 to 3 in steps of 1" in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    scored = tmp_path / "scored.csv"
    assert (
        cli("predict", tmp_path / "model", INPUTS / "words-not-gaps.csv", "--out", scored).status
        == 0
    )
    given = rows(INPUTS / "words-not-gaps.csv")
    assert [{name: row[name] for name in given[0]} for row in rows(scored)] == given
    (empty,) = [row for row in rows(scored) if not row["answer"]]
    assert (empty["review"], empty["review_reason"]) == ("true", "empty")
    assert float(empty["score_pred"]) in range(4)
    assert "RMSE" in cli("evaluate", scored, "--target", "score").out
    assert "--overwrite" in train("clean.csv").err


def test_files_as_people_save_them_train_the_same_model(train, tmp_path):
    for name in ("clean.csv", "excel-export.csv", "trailing-tab.txt", "unscored-rows.csv"):
        done = train(name, out=name)
        assert weights(tmp_path / name) == weights(tmp_path / "clean.csv")
        assert Scorer.load(tmp_path / name).columns_.targets == ["score"]
    assert "Using 40 rows; left out 2 with no score" in done.err
    assert "0 to 1.5 in steps of 0.5" in train("half-points.csv").err


@pytest.mark.parametrize(
    ("name", "more", "words"),
    [
        ("score-typo.csv", (), ["line 12", "score", "two"]),
        ("clean.csv", ("--per", "question"), ["question"]),
        ("clean.csv", ("--per", "Score"), ["given twice"]),
        ("live-text.csv", (), ["at least 20"]),
        ("clean.csv", (), ["absent", "neither a folder"]),
        ("clean.csv", ("--features", "id"), ["either --text"]),
        ("clean.csv", ("--preset", "slow"), ["paper, fast"]),
        ("clean.csv", ("--out", INPUTS, "--overwrite"), ["not a jaxuq model"]),
        ("clean.csv", ("--out", INPUTS / "clean.csv" / "model"), ["Cannot write"]),
    ],
)
def test_a_mistake_gets_one_plain_message_and_writes_nothing(train, tmp_path, name, more, words):
    done = train(name, "--encoder", tmp_path / "absent", *more)
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert all(word in done.err for word in words), done.err
    assert not list(tmp_path.iterdir())


def test_a_column_with_no_answers_is_refused(train, tmp_path):
    (tmp_path / "blank.csv").write_text("answer,score\n" + " ,1\n,2\n" * 20)
    done = train(tmp_path / "blank.csv")
    assert (done.status, "Every answer" in done.err) == (2, True)


def test_a_damaged_incomplete_or_newer_model_names_the_cause(train, cli, tmp_path):
    def raise_format(model):
        description = json.loads((model / "model.json").read_text())
        (model / "model.json").write_text(json.dumps(description | {"format": 99}))

    train("clean.csv")
    for spoil, message in [
        (lambda model: (model / "encoder.safetensors").unlink(), "lacks encoder.safetensors"),
        (
            lambda model: (model / "members-0.safetensors").write_bytes(weights(model)[:-9]),
            "members-0",
        ),
        (lambda model: (model / "tokenizer/tokenizer.json").write_text("{}"), "tokenizer.json has"),
        (lambda model: (model / "model.json").write_text("{"), "damaged: model.json"),
        (raise_format, "Upgrade jaxuq"),
    ]:
        spoil(shutil.copytree(tmp_path / "model", tmp_path / "copy", dirs_exist_ok=True))
        done = cli(
            "predict", tmp_path / "copy", INPUTS / "clean.csv", "--out", tmp_path / "out.csv"
        )
        assert done.status == 2
        assert message in done.err
        assert not (tmp_path / "out.csv").exists()


def test_real_signals_and_a_kill_then_resuming_give_the_unbroken_runs_weights(
    cli, tiny_encoder, tmp_path
):
    table, config, model = tmp_path / "train.csv", tmp_path / "config.yaml", tmp_path / "model"
    table.write_text(
        "answer,score\n" + "".join(f"{t},{s}\n" for t, s in zip(*answers(100), strict=True))
    )
    settings = "members: 2\nepochs: 40\ncheck_gaming: false\n"
    config.write_text(settings)
    arguments = ["train", table, *COLUMNS, "--encoder", tiny_encoder, "--config", config]
    state = tmp_path / "model.checkpoint" / "state-0"

    def latest_step():
        names = [path.name.removeprefix("step_") for path in state.glob("step_*")]
        return max(map(int, filter(str.isdecimal, names)), default=0)

    def signal_after_a_checkpoint(process_id, number, has_ended):
        before = latest_step()
        while not has_ended():
            if latest_step() > before:
                return os.kill(process_id, number)
            time.sleep(0.005)

    # First, so that the process below finds the compiled programs.
    cli(*arguments, "--out", tmp_path / "unbroken")
    config.write_text(f"{settings}checkpoint_seconds: 0\n")
    # The first stop comes during the warm-up.
    command = [sys.executable, "-m", "jaxuq", *map(str, arguments), "--out", model, "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal_after_a_checkpoint(process.pid, signal.SIGKILL, lambda: process.poll() is not None)
        err = process.communicate()[1]
    assert (process.returncode, model.exists()) == (-9, False), err
    for number, status in ((signal.SIGTERM, 143), (signal.SIGINT, 130)):
        ended = threading.Event()
        # A signal that training missed must fail this test, and not end pytest.
        usual = signal.signal(number, lambda *_: None)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(signal_after_a_checkpoint, os.getpid(), number, ended.is_set)
            try:
                done = cli(*arguments, "--out", model, "--resume")
            finally:
                ended.set()
        signal.signal(number, usual)
        assert (done.status, model.exists()) == (status, False), done.err
        assert "--resume" in done.err

    config.write_text(settings)
    assert "Give --resume" in cli(*arguments, "--out", model).err
    assert "other data or settings" in cli(*arguments, "--out", model, "--resume", "--seed", 1).err
    assert "Resuming at step" in cli(*arguments, "--out", model, "--resume").err
    assert weights(model) == weights(tmp_path / "unbroken")
    assert not state.parent.exists()


def test_a_stop_after_the_last_step_keeps_the_members(train, tmp_path, monkeypatch):
    def stop(*_):
        raise SystemExit(143)

    with monkeypatch.context() as patch:
        patch.setattr("jaxuq.scoring.members._fit_method", stop)
        assert train("clean.csv").status == 143
    monkeypatch.setattr("jaxuq.text.fit", stop)
    assert train("clean.csv", "--resume").status == 0
    assert not (tmp_path / "model.checkpoint").exists()


def test_help_loads_no_numerical_library():
    code = "import sys, jaxuq.cli.main; print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_ends_with_a_queue_and_a_report(cli, tiny_encoder, tmp_path):
    done = cli("demo", "--out", tmp_path, "--encoder", tiny_encoder)
    assert done.status == 0, done.err
    assert all(word in done.out for word in ("synthetic", "sure", "ambiguous", "off-topic"))
    assert len(rows(tmp_path / "scored.csv")) == 120
    assert {"queue.xlsx", "report.html"} <= {path.name for path in tmp_path.iterdir()}
    assert cli("demo", "--out", tmp_path).status == 2
