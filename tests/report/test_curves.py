import numpy as np
import pandas as pd
import pytest

from jaxuq import Prediction, Regressor
from jaxuq.report.curves import plot_bands, plot_calibration


def test_the_bands_are_two_deviations_wide(tmp_path):
    x = pd.DataFrame({"a": np.linspace(0, 10, 30)})
    y = x["a"] + np.random.default_rng(0).normal(size=30)
    model = Regressor("fisher").fit(x, y)
    figure = plot_bands(model, x, y)
    figure.savefig(tmp_path / "bands.svg")
    for band, part in zip(figure.axes[0].collections, ("aleatoric", "epistemic"), strict=True):
        along, edge = band.get_paths()[0].vertices.T
        found = model.predict_distribution(pd.DataFrame({"a": along}))
        np.testing.assert_allclose(np.abs(edge - found.mean), 2 * getattr(found, part) ** 0.5)


@pytest.mark.parametrize(("variance", "covered"), [(1.0, 0.9), (0.25, 0.589)])
def test_the_calibration_curve_shows_overconfidence(variance, covered):
    y, zeros = np.random.default_rng(0).normal(size=20_000), np.zeros(20_000)
    figure = plot_calibration(Prediction(zeros, zeros, zeros + variance, zeros), y)
    assert figure.axes[0].lines[-1].get_xydata()[90] == pytest.approx([0.9, covered], abs=0.01)
