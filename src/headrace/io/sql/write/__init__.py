"""`write_sql`: rows wait on disk, are checked against their columns, and go in one transaction."""
