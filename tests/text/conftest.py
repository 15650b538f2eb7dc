"""One backbone and one trained ensemble, which the tests of the text layer share."""

import pytest

from jaxuq import text
from tests.text.small import RUN, TARGETS, TEXTS, loss, make_head


@pytest.fixture(scope="session")
def backbone(tiny_encoder):
    return text.load_backbone(tiny_encoder, trained_layers=1)


@pytest.fixture(scope="session")
def fit(backbone):
    def run(targets=TARGETS, **changes):
        given = {"make_head": make_head, "loss": loss, "texts": TEXTS, "targets": targets}
        return text.fit(backbone, **given | RUN | changes)

    return run


@pytest.fixture(scope="session")
def ensemble(fit):
    return fit()
