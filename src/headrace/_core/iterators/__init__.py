"""Generators between steps: closing them, and reading them across threads and tasks."""
