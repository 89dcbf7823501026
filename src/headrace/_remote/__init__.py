"""Steps on an executor, which may be in another process."""
