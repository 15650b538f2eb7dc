"""Why an answer got its score: the words that moved it, and marked answers like it."""
