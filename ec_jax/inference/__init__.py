"""Loads a trained model and predicts classes."""
