"""The functions and classes with which users build nodes."""
