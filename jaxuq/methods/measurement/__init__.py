"""Methods for numeric tables."""
