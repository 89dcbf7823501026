"""A pipeline as data: an immutable tree of records, and the generic functions over it."""
