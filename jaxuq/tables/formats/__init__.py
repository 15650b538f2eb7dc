"""One file a format, each with a `read` and a `writer`."""
