import pytest

from jaxuq import Scorer
from tests.scoring.gaming.trained import MARKED, trained_scorer


@pytest.fixture(scope="session")
def marked():
    return MARKED


@pytest.fixture(scope="session")
def model_folder(tiny_encoder, tmp_path_factory):
    trained_scorer(tiny_encoder)[0].save(path := tmp_path_factory.mktemp("explained") / "model")
    return path


@pytest.fixture(scope="session")
def scorer(model_folder):
    return Scorer.load(model_folder)
