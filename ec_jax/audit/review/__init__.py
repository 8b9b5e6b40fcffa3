"""Stores review decisions, matches them to examples and applies them to the labels."""
