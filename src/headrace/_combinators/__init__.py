"""Functions and classes that build nodes."""
