"""Converts images, texts and table columns to feature vectors."""
