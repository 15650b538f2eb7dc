"""The default encoder, preset and learning rate for a device and a language."""

from collections.abc import Sequence

from jaxuq.core.settings import Settings
from jaxuq.nn.config import EncoderConfig

PRESETS = ("paper", "fast")
# By (on a CPU, multilingual). MiniLM-L6 costs an eighth of BERT-base a token.
_ENCODERS = {
    (True, False): "sentence-transformers/all-MiniLM-L6-v2",
    (True, True): "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    (False, False): "google-bert/bert-base-uncased",
    (False, True): "google-bert/bert-base-multilingual-cased",
}


def default_preset(platform: str) -> str:
    return "fast" if platform == "cpu" else "paper"


def default_encoder(platform: str, texts: Sequence[str]) -> str:
    """Multilingual where a quarter of the answers have letters that English lacks."""
    foreign = sum(
        not text.isascii() and any(c.isalpha() and not c.isascii() for c in text) for text in texts
    )
    return _ENCODERS[platform == "cpu", foreign > len(texts) / 4]


def shared_layers(preset: str, config: EncoderConfig, settings: Settings) -> int:
    """`fast` shares all but the top layers, and at least one where there are two."""
    if preset == "paper":
        return 0
    return max(config.layers - settings.trained_layers, min(config.layers - 1, 1))


def default_learning_rate(preset: str, config: EncoderConfig, settings: Settings) -> float:
    """Tuned at a width of 384. The power gives BERT-base its customary 3.5e-5 under `paper`."""
    rate = 1e-3 if settings.lora_rank else {"paper": 1e-4, "fast": 3e-4}[preset]
    return min(rate * (384 / config.width) ** 1.5, 3e-3)
