"""Agreement with raters, and the quality of uncertainty."""
