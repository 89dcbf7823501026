"""Ingestion jobs: a `.ingest` file of operators, configured in HOCON."""
