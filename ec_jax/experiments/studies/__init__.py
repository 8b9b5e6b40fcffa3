"""`ec-jax study`: reproduces the analyses of the Early Cutting and ICI papers."""
