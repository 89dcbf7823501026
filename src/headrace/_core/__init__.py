"""Nodes, the plan that they hold, and the runtime and compiler that run it."""
