"""Waiting and stopping. Knows nothing of what the records mean."""
