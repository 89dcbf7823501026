"""Observers, traces and diagrams."""

from headrace._observing import observed as observed  # Importing it registers its handler.
