"""The default encoder, preset and learning rate for a device and a language."""

from collections.abc import Sequence

from jaxuq.core import this_device
from jaxuq.scoring.settings import Settings
from jaxuq.text import EncoderConfig

PRESETS = ("paper", "fast")
# By (on a CPU, multilingual). MiniLM-L6 costs an eighth of BERT-base a token.
_ENCODERS = {
    (True, False): "sentence-transformers/all-MiniLM-L6-v2",
    (True, True): "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    (False, False): "FacebookAI/roberta-base",
    (False, True): "google-bert/bert-base-multilingual-cased",
}


def default_preset() -> str:
    return "fast" if this_device().is_host else "paper"


def default_encoder(texts: Sequence[str]) -> str:
    """Multilingual where a quarter of the answers have letters that English lacks."""
    foreign = sum(
        not text.isascii() and any(c.isalpha() and not c.isascii() for c in text) for text in texts
    )
    return _ENCODERS[this_device().is_host, foreign > len(texts) / 4]


def trained_layers(preset: str, config: EncoderConfig, settings: Settings) -> int | None:
    """None for everything. `fast` trains the top layers, and freezes at least one of two."""
    if preset == "paper" or config.layers == 1:
        return None
    return min(settings.trained_layers, config.layers - 1)


def default_learning_rate(preset: str, config: EncoderConfig, settings: Settings) -> float:
    """Tuned at a width of 384. The power gives BERT-base its customary 3.5e-5 under `paper`."""
    rate = 1e-3 if settings.lora_rank else {"paper": 1e-4, "fast": 3e-4}[preset]
    return min(rate * (384 / config.width) ** 1.5, 3e-3)
