"""The mapping transforms: plain functions of a value, a row or a list, and their names."""
