"""A plain plan as Python source, which calls the handlers' helpers wherever it needs to."""
