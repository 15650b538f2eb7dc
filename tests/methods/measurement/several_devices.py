"""Run by tests/text/test_devices.py, with eight devices."""

from functools import partial

import jax
import numpy as np

from jaxuq import Regressor, fit_ensemble
from jaxuq.methods.measurement import gradient_training
from jaxuq.training import Layout

X = np.linspace(-2, 2, 120)[:, None]


def members_means():
    model = Regressor(members=3, epochs=5, calibration=0, settings={"layers": 1})
    return model.fit(X, np.sin(X[:, 0])).predict_members(X[:3])[0]


def test_members_train_on_devices_of_their_own_to_the_same_result(monkeypatch):
    used, validation_loss = set(), gradient_training._validation_loss

    def counting(method, x, y, state):
        used.add(len(jax.tree.leaves(state.params)[0].devices()))
        return validation_loss(method, x, y, state)

    monkeypatch.setattr(gradient_training, "_validation_loss", counting)
    spread = members_means()
    assert used == {3}
    used.clear()
    monkeypatch.setattr(gradient_training, "fit_ensemble", partial(fit_ensemble, layout=Layout()))
    np.testing.assert_allclose(spread, members_means(), atol=1e-4)
    assert used == {1}
