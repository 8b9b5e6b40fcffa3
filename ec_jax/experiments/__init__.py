"""Comparisons of methods, and studies of training dynamics."""
