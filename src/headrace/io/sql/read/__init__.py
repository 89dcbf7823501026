"""`read_sql`, and what each driver needs to read every value exactly and in bounded memory."""
