"""Fits a classifier to features despite wrong labels, using the result of an audit."""
