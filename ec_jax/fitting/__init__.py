"""`ec-jax fit`: an audit, and a model fitted to its features."""
