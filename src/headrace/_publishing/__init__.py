"""Outputs that appear whole, alone or together: `stage` and `atomic`."""

# Importing them registers their handlers.
from headrace._publishing import atomic as atomic
from headrace._publishing import sinks as sinks
