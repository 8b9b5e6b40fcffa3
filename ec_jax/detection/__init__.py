"""Estimates which labels are wrong, and how many, without verified labels. `docs/audit_method.md` explains how.

`folds` prepares the features for cross-validation, `evidence` selects the models that compute out-of-sample logits,
`candidates` keeps a few classes for each example, `blend` combines their logits, `noise_estimate` computes the
posterior of the true class, and `decision` flags labels.

This package uses NumPy and not JAX, because shapes differ in every call and compiling would take longer than computing.
"""
