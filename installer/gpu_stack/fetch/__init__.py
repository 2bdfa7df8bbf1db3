"""Downloads archives into a cache: in parallel, resumably, and checked by SHA-256."""
