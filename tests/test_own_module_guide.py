import re
from pathlib import Path

import numpy as np
import pytest


def test_the_guide_runs_and_does_what_it_says():
    guide = (Path(__file__).parents[1] / "docs" / "own-module.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], names)
    moments = names["moments"]
    assert moments.mean[0] == pytest.approx(np.sin(0.5), abs=0.05)
    assert moments.aleatoric[0] == pytest.approx(0.01, rel=0.4)
    assert moments.epistemic[1] > 20 * moments.epistemic[0]
