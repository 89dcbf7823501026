"""Text to rows and back. A new format is one module, built on `TextInput` and `TextOutput`."""
