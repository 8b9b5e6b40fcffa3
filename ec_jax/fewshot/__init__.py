"""Few-shot classification from features, by Instance Credibility Inference (ICI).

An episode is one small task: a labelled support set, queries to classify and, optionally, more unlabelled examples.
This package imports only jax, numpy and `ec_jax.selection`.
"""

from ec_jax.fewshot.credibility import ici, support_only

__all__ = ["ici", "support_only"]
