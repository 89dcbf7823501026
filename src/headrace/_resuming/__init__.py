"""Checkpoints, the journal that keeps their results, and the fingerprints that guard it."""

from headrace._resuming import handlers as handlers  # Importing it registers them.
