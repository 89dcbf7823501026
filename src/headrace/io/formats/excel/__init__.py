"""Excel's .xlsx workbooks. Their libraries are imported on use."""
