"""What every handler must keep to: notes, refusals, publishing, and what ends with a region."""
