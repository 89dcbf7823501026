"""Parquet, and tables in memory. pyarrow is imported on use."""
