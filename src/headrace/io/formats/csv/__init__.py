"""CSV, and its cousins that are separated by semicolons, tabs or bars."""
