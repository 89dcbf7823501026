"""Threads, tasks and cancellation. Knows nothing of what the records mean."""
