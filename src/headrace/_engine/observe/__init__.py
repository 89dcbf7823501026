"""Counts and times for an observed run, and the observers that hear of it."""
