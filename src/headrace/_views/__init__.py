"""Ways to look at a plan or at a run of it."""
