"""`ec-jax compare`: defines tables of methods and settings, trains each cell, and writes the results."""
