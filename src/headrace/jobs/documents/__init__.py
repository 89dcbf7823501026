"""Job files as data that remembers its lines, and the checking of that data."""
