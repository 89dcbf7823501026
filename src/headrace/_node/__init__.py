"""The class that users hold."""
