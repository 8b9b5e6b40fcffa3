"""Benchmarks, run as `python -m benchmarks NAME`. `docs/results.md` has their results."""
