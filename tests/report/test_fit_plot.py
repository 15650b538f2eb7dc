import numpy as np
import pandas as pd
from scipy import stats

from jaxuq import Regressor
from jaxuq.report.fit_plot import plot_fit

X = np.arange(10.0)
Y = X + np.random.default_rng(0).normal(size=10)


def test_a_lines_band_and_residuals_are_the_textbooks():
    table, peer = pd.DataFrame({"load": X}), stats.linregress(X, Y)
    top, bottom = plot_fit(Regressor("fisher").fit(table, Y), table, Y).axes
    along, residuals = bottom.lines[-1].get_xydata().T
    np.testing.assert_allclose(
        residuals, Y[along.astype(int)] - peer.intercept - peer.slope * along
    )
    along, edge = top.collections[1].get_paths()[0].vertices.T
    half = stats.t.ppf(0.975, 8) * peer.stderr * np.sqrt(X.var() + (along - X.mean()) ** 2)
    np.testing.assert_allclose(np.abs(edge - peer.intercept - peer.slope * along), half)
    assert bottom.get_xlabel() == "load"


def test_with_several_features_each_target_is_drawn_along_its_fitted_values():
    x, y = np.c_[X, np.cos(X)], np.c_[Y, -Y]
    model = Regressor("fisher").fit(x, y)
    along, _ = plot_fit(model, x, y).axes[1].lines[-1].get_xydata().T
    np.testing.assert_allclose(np.sort(along), np.sort(model.predict(x)[:, 1]))
