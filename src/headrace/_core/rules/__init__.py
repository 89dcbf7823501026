"""What every handler must keep to: notes on errors, refusals, clean-up, and the life of a run."""
