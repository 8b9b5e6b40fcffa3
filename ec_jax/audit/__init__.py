"""Finds wrong labels in a user's files (`ec-jax audit`), and bounds how many remain (`ec-jax verify`)."""
