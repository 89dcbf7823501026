"""Mapping jobs: a source, transforms and a destination, in YAML or as Python values."""
