"""The native trace, which is sim's own format."""
