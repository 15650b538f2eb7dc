"""Cross-validated comparison of methods."""
