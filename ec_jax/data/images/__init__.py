"""Locates, validates and decodes encoded images."""
