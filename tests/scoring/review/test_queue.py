"""From `predict` through the markers' queue to final scores, with a scorer of known output."""

import codecs
import csv
import re
import shutil
import tracemalloc

import numpy as np
import openpyxl
import pytest
from scipy.stats import binomtest

from jaxuq.core.errors import InputError
from jaxuq.core.scale import Scale
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.scoring.answer_tables import AnswerColumns
from jaxuq.scoring.review.merge import merge_queues
from jaxuq.scoring.review.policy import Policy
from jaxuq.scoring.review.queue import export_queue
from jaxuq.tables import predicting as batch
from jaxuq.tables.columns import Columns
from jaxuq.tables.run_record import read_run_record, record_path
from jaxuq.tables.tables import read_table

ROWS = 60


class LookupScorer:
    """Gives the simulated prediction whose number ends the answer."""

    method = "lookup"
    columns_ = Columns(["score"], text="answer")

    def __init__(self, simulate):
        self.known, self.human = simulate(ROWS, 1)
        self.known.forced[0] = "empty"
        self.calibration_ = CalibrationSet(*simulate(400))
        self.scales_ = {"": [Scale(0, 3)]}

    def predict_distribution(self, texts, questions, references, coverage, precision):
        numbers = [int(re.search(r"\d*$", text)[0] or 0) % ROWS for text in texts]
        return self.calibration_.with_ranges(self.known.rows(numbers), coverage)


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows, encoding="utf-8", **options):
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def answers(path, rows=ROWS):
    texts = (f"=1+1, café answer {row}" for row in range(rows))
    return write(path, [{"id": f"{i:03}", "answer": t, "name": "Ann"} for i, t in enumerate(texts)])


def score_file(scorer, data, out, policy=None):
    batch.predict_file(AnswerColumns(scorer, policy or Policy()), data, out)


@pytest.fixture
def scorer(simulate):
    return LookupScorer(simulate)


@pytest.fixture
def predictions(scorer, tmp_path):
    out = tmp_path / "predictions.csv"
    score_file(scorer, answers(tmp_path / "new.csv"), out, policy=Policy(max_error_rate=0.1))
    return out


@pytest.fixture
def queue(predictions, tmp_path):
    export_queue(predictions, tmp_path / "queue.csv", audit=10)
    return tmp_path / "queue.csv"


def test_chunks_change_nothing_even_for_a_share_of_the_batch(scorer, tmp_path, monkeypatch):
    data, policy = answers(tmp_path / "new.csv"), Policy(review_share=0.25)
    score_file(scorer, data, tmp_path / "whole.csv", policy=policy)
    monkeypatch.setattr(batch, "CHUNK_ROWS", 7)
    score_file(scorer, data, tmp_path / "parts.csv", policy=policy)
    rows = read(tmp_path / "parts.csv")
    assert rows == read(tmp_path / "whole.csv")
    assert read_table(tmp_path / "parts.csv").cells[:3] == read_table(data).cells
    assert sum(row["review"] == "true" for row in rows) == 15
    assert [float(row["score_mean"]) for row in rows] == scorer.known.mean[:, 0].tolist()
    record = read_run_record(tmp_path / "parts.csv")
    assert (record.promise.review_share, record.scales) == (0.25, scorer.scales_)


def test_memory_grows_by_a_few_numbers_a_row(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "CHUNK_ROWS", 100)
    monkeypatch.setattr("jaxuq.tables.formats.opened_file._SPOOLED_FROM_BYTES", 1)
    peaks = []
    for rows in (300, 301, 3300):
        data = answers(tmp_path / "new.csv", rows)
        tracemalloc.start()
        score_file(scorer, data, tmp_path / f"{rows}.csv", policy=Policy(review_share=0.2))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[2] - peaks[1]) / 3000 < 150


def test_a_taken_column_name_is_refused_and_nothing_is_written(scorer, predictions, tmp_path):
    with pytest.raises(InputError, match="already has a column 'score_pred'"):
        score_file(scorer, predictions, tmp_path / "again.csv")
    assert not list(tmp_path.glob("*again*"))


def test_the_queue_is_riskiest_first_blind_and_inert(predictions, queue, tmp_path):
    source, rows = {row["id"]: row for row in read(predictions)}, read(queue)
    assert list(rows[0]) == ["review_key", "id", "answer", "score", "score_scale"]
    assert all(row["answer"].startswith("'=1+1") and not row["score"] for row in rows)
    sent = [source[row["id"]]["review"] == "true" for row in rows]
    assert (sent.count(False), sum(sent)) == (
        10,
        sum(r["review"] == "true" for r in source.values()),
    )
    assert sent not in (sorted(sent), sorted(sent, reverse=True))
    risks = [float(source[row["id"]]["review_risk"]) for row in np.array(rows)[sent]]
    assert risks == sorted(risks, reverse=True)
    export_queue(predictions, tmp_path / "open.csv", audit=10, show_scores=True)
    shown = read(tmp_path / "open.csv")
    assert [row["review_reason"] != "random audit" for row in shown] == sent
    assert all(row["score_pred"] == source[row["id"]]["score_pred"] for row in shown)


def test_a_sorted_half_filled_queue_saved_by_excel_merges(scorer, predictions, queue, tmp_path):
    source = read(predictions)
    rows = sorted(read(queue), key=lambda row: row["answer"])
    skipped = next(int(r["id"]) for r in rows[5:] if source[int(r["id"])]["review"] == "true")
    for row in rows:
        row["id"] = int(row["id"])
        row["score"] = "" if row["id"] == skipped else f"{abs(scorer.human[row['id'], 0]):.0f},0"
    write(queue, rows, "cp1252", delimiter=";")
    summary = merge_queues(predictions, [queue], tmp_path / "final.csv", encoding="cp1252")
    final, queued = read(tmp_path / "final.csv"), {row["id"] for row in rows}
    for number, row in enumerate(final):
        expected = ("machine", float(row["score_pred"]))
        if number in queued:
            expected = ("unmarked", -1) if number == skipped else ("human", scorer.human[number, 0])
        assert (row["score_source"], float(row["score_final"] or -1)) == expected
    audit = [row for row in final if row["review_reason"] == "random audit"]
    wrong = sum(float(row["score_final"]) != float(row["score_pred"]) for row in audit)
    assert f"Audit: {wrong} of 10" in summary
    assert "{:.1%} to {:.1%}".format(*binomtest(wrong, 10).proportion_ci(0.9)) in summary
    assert "promised 10%" in summary
    assert f"Still unmarked: line {skipped + 2} of" in summary


def test_formulas_are_guarded_in_every_file_and_come_back_as_typed(scorer, tmp_path):
    typed = {"=1+1": "'=1+1", "'=1+1": "''=1+1", "'=1": "''=1", "-3": "-3", "@x": "'@x"}
    data = write(tmp_path / "new.csv", [{"answer": text} for text in typed], "utf-8-sig")
    scored, queue, final = (tmp_path / f"{name}.csv" for name in ("scored", "queue", "final"))
    score_file(scorer, data, scored, Policy(review_share=1))
    export_queue(scored, queue)
    filled = [
        write(tmp_path / f"{mark}.csv", [r | {"score": mark, "by": "+B"} for r in read(queue)])
        for mark in (1, 2)
    ]
    merge_queues(scored, filled, final)
    for path in (queue, final, conflicts := tmp_path / "final-conflicts.csv"):
        assert path.read_bytes().startswith(codecs.BOM_UTF8)
        assert sorted(row["answer"] for row in read(path)) == sorted(typed.values())
    write(conflicts, [row | {"score": 3} for row in read(conflicts)])
    merge_queues(final, [conflicts], final, overwrite=True)
    assert [(row["score_final"], row["by"]) for row in read(final)] == [("3.0", "'+B")] * 5
    assert read_table(final).texts("answer") == list(typed)


def test_a_workbook_keeps_text_as_text_and_merges(predictions, tmp_path):
    path = tmp_path / "queue.xlsx"
    export_queue(predictions, path, audit=20)
    book = openpyxl.load_workbook(path)
    for _, _, answer, score, _ in book.active.iter_rows(min_row=2):
        assert (answer.data_type, answer.value[:4]) == ("s", "=1+1")
        score.value = 3
    book.save(path)
    assert "more than chance" in merge_queues(predictions, [path], tmp_path / "final.csv")
    people = [row for row in read(tmp_path / "final.csv") if row["score_source"] == "human"]
    assert [float(row["score_final"]) for row in people] == [3] * (book.active.max_row - 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[1].update(score="4"), "line 3 .*'4' is not on the scale 0:3:1"),
        (lambda rows: rows[1].update(score="1.5"), "not on the scale"),
        (lambda rows: rows[1].update(score="two"), "'two' is not a number"),
        (lambda rows: rows[1].update(review_key=""), "not as it was exported"),
        (lambda rows: rows[1].update(review_key="jq2" + rows[1]["review_key"][3:]), "newer"),
        (lambda rows: rows[1].update(answer=rows[2]["answer"]), "sorted without the others"),
    ],
)
def test_a_faulty_queue_is_refused(predictions, queue, tmp_path, edit, message):
    edit(rows := read(queue))
    with pytest.raises(InputError, match=message):
        merge_queues(predictions, [write(queue, rows)], tmp_path / "final.csv")
    assert not (tmp_path / "final.csv").exists()


def test_a_queue_fits_only_the_predictions_it_came_from(scorer, predictions, queue, tmp_path):
    other, final = tmp_path / "other.csv", tmp_path / "final.csv"
    score_file(scorer, tmp_path / "new.csv", other)
    with pytest.raises(InputError, match="another run"):
        merge_queues(other, [queue], final)
    with pytest.raises(InputError, match="predictions were sorted"):
        merge_queues(write(predictions, read(predictions)[::-1]), [queue], final)
    with pytest.raises(InputError, match=re.escape("moved.csv.jaxuq.json does not exist")):
        merge_queues(shutil.copy(other, tmp_path / "moved.csv"), [queue], final)
    for content, message in (
        ('{"format_version": 2}', "newer"),
        ("{", "damaged"),
        ("[]", "damaged"),
    ):
        record_path(other).write_text(content)
        with pytest.raises(InputError, match=message):
            merge_queues(other, [queue], final)


def test_an_empty_queue_leaves_the_machine_scores(scorer, tmp_path):
    scorer.known.forced[:] = ""
    predictions, queue, final = (tmp_path / name for name in ("p.xlsx", "q.xlsx", "f.csv"))
    score_file(scorer, answers(tmp_path / "new.csv"), predictions)
    export_queue(predictions, queue)
    merge_queues(predictions, [queue], final)
    assert {row["score_source"] for row in read(final)} == {"machine"}
