"""One trainer for every method that learns by gradient steps."""
