"""Handlers for the steps that make or read a stream."""
