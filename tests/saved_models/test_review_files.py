"""Two queues and a merged file that the first release wrote. Never regenerate them."""

import csv
from pathlib import Path

from jaxuq.scoring.review.merge import merge_queues

FOLDER = Path(__file__).parent / "review"


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_released_queue_merges_as_it_did(tmp_path):
    merge_queues(FOLDER / "scored.csv", [FOLDER / "queue.csv"], tmp_path / "final.csv")
    expected = read(FOLDER / "merged.csv")
    expected[5] |= {"score_final": "0.0", "score_source": "human"}  # The same answer as row 002.
    expected[9]["answer"] = "'=1+1"  # A formula is guarded now.
    found = read(tmp_path / "final.csv")
    assert [{name: row[name] for name in expected[0]} for row in found] == expected


def test_a_released_merged_file_takes_a_second_queue(tmp_path):
    queues = [FOLDER / "queue.csv", FOLDER / "queue.xlsx"]
    merge_queues(FOLDER / "merged.csv", queues[1:], tmp_path / "in-turn.csv")
    merge_queues(FOLDER / "scored.csv", queues, tmp_path / "at-once.csv")
    found = read(tmp_path / "in-turn.csv")
    assert found == read(tmp_path / "at-once.csv")
    assert "".join(row["score_final"][0] for row in found) == "00102012112332"
