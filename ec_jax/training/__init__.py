"""Training runs: from a config, through its stages and epochs, to a work directory and a classifier."""
