"""`using`: a resource for each run."""
