"""Drift: where a prompt changed, and what kind of change it was."""
