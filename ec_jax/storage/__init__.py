"""Work directories, buckets and model files."""
