"""From a hub name or a folder to an encoder and its tokenizer."""
