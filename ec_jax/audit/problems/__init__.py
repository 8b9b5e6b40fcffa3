"""Data problems other than wrong labels: duplicates, leaks into other splits, outliers and blank images."""
