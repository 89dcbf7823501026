"""Rows to typed records and back, whatever the format."""
