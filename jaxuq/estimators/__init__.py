"""Scorer, Regressor and Classifier, and their model folders."""
