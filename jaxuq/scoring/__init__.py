"""Scoring written answers: the `Scorer`, its defence against gaming, review and explanations."""
