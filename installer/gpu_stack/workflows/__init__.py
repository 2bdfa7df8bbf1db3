"""The jobs: each one strings the pipeline's stages together."""
