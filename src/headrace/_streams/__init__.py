"""Steps over rows, their workers and rejects, `fork`, and the base of sources and sinks."""

# Importing them registers their handlers.
from headrace._streams import reshape as reshape
from headrace._streams import rows as rows
from headrace._streams import sinks as sinks
from headrace._streams import sources as sources
