"""Connector jobs: a reader, transforms that each have an output, and a writer, in JSON."""
