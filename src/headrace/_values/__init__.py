"""Plain values that need no pipeline: results, validation, logs, retry settings, errors."""
