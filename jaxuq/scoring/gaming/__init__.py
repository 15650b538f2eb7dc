"""Answers that are written to beat a scorer: making them, and telling them from honest ones."""
