"""Keeps what is private out of the files that sim writes. docs/privacy.md says what that is."""
