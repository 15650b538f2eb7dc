"""`jaxuq explain`."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest

from jaxuq.report.explanation_page import bars
from jaxuq.scoring.explanation.record import ExplainedScore
from jaxuq.tables.tables import read_table
from jaxuq.tables.writing import write_table

LIVE_TEXT = read_table(Path(__file__).parents[2] / "inputs" / "live-text.csv").texts("answer")
SUN = "the sun dries the puddle up and it goes away"


def save(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


@pytest.fixture
def run(cli, model_folder, marked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("marked.csv", **marked)
    texts = [SUN, marked["answer"][1], "", "sun"]
    save("new.csv", id=["007", "8", "9", "10"], q=["a", "b", "a", "new"], answer=texts)
    return lambda *arguments: cli("explain", model_folder, *arguments)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_the_table(run, marked, name):
    assert run("new.csv", "--marked", "marked.csv", "--out", name).status == 0
    table = read_table(name)
    assert table.texts("id") == ["007", "8", "9", "10"]
    assert (table.texts("sun_pred")[::3], table.texts("ideas_pred")[0][0]) == (["yes", ""], "1")
    assert re.match(r"sun \(\+0\.\d\d\)", table.texts("sun_raised_by")[0])
    chances = sum(table.numbers(f"ideas_prob_{level}", allow_missing=True) for level in range(4))
    assert chances[:3] == pytest.approx(1)
    nearest = [table.texts(f"similar_1_{part}")[1] for part in ("text", "sun_mark", "line")]
    assert nearest == [marked["answer"][1], marked["sun"][1], "3"]
    notes = table.texts("explanation_note")
    assert "empty" in notes[2]
    assert "not trained on this question" in notes[3]


def test_the_page_for_one_appeal_holds_nobody_elses_new_answer(run, marked):
    assert run("new.csv", "--only", "007", "--out", "appeal.html").status == 0
    page = Path("appeal.html").read_text("utf-8")
    assert re.findall("<h2><bdi>(.*?)</bdi>", page) == ["id 007"]
    quotes = re.findall("<blockquote[^>]*>(.*)</blockquote>", page)
    assert [re.sub("<.*?>", "", quote) for quote in quotes] == [SUN, SUN]
    assert re.search('<mark class="raised"[^>]*>sun</mark>', quotes[1])
    assert "gives <b>yes</b>, on a scale from no to yes" in page


def test_users_text_stays_text(run):
    texts = [*LIVE_TEXT[:2], "<script>sun</script> <x y> & rises"]
    columns = {"id": texts, "q": ["a"] * 3, "answer": texts, "ideas": [1] * 3, "sun": ["no"] * 3}
    save("live.csv", **columns)
    for out in ("out.html", "out.csv"):
        assert run("live.csv", "--marked", "live.csv", "--out", out).status == 0
    page = Path("out.html").read_text("utf-8")
    assert not re.search(r"<script|<x |src=|url\(", page)
    quotes = re.findall("<blockquote[^>]*>(.*)</blockquote>", page)
    assert {html.unescape(re.sub("</?mark.*?>", "", quote)) for quote in quotes} >= set(texts)
    cells = pd.read_csv("out.csv", dtype=str, keep_default_na=False).to_numpy().ravel()
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_the_output_of_predict_and_review_says_what_became_of_a_score(run, cli, model_folder):
    cli("predict", model_folder, "new.csv", "--out", "scored.csv")
    done = run("scored.csv", "--out", "out.csv")
    assert (done.status, done.err) == (0, "")
    scored = read_table("scored.csv")
    assert read_table("out.csv").cells[: len(scored.header)] == scored.cells
    changes = {"sun_pred": ["no", *scored.texts("sun_pred")[1:]], "ideas_final": [1, 1, 2.0, None]}
    changes["ideas_source"] = ["machine", "machine", "human", "unmarked"]
    write_table("merged.csv", scored.with_columns(changes, overwrite=True), overwrite=False)
    done = run("merged.csv", "--out", "out.html")
    assert "For 1 answer, merged.csv holds another machine score" in done.err
    notes = re.findall('class="verdict bad">(.*)</p>', Path("out.html").read_text("utf-8"))
    assert notes[0].startswith("The table gives no as the machine&#39;s sun")
    assert any("review (empty). A person gave 2 as the final ideas" in note for note in notes)


@pytest.mark.parametrize("score", [0, 30, 58])
def test_a_long_scale_is_drawn_around_the_score_and_still_sums_to_one(score):
    drawn = bars(ExplainedScore(score, score, dict.fromkeys(range(61), 1 / 61), []))
    assert sum(chance for _, chance, _ in drawn) == pytest.approx(1)
    assert [label for label, _, is_score in drawn if is_score] == [str(score)]
    assert len(drawn) <= 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "out.pdf"], ".html for a page"),
        (["--out", "marked.csv"], "already exists"),
        (["--out", "new.csv", "--overwrite"], "would replace new.csv"),
        (["--out", "marked.csv", "--marked", "marked.csv", "--overwrite"], "would replace"),
        (["--out", "out.csv", "--marked", "new.csv"], "no column 'ideas'"),
        (["--out", "out.csv", "--marked", "latin.csv"], "--marked-encoding"),
        (["--out", "out.csv", "--only", "7"], "has '7' in column 'id'"),
        (["--out", "out.csv", "--id", "name"], "no column 'name'"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(run, tmp_path, options, message):
    Path("latin.csv").write_text("answer,q,ideas,sun\ncafé,a,1,no\n", "cp1252")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = run("new.csv", *options)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
