"""How each command's result is shown: `page` says it in text, and `charts` draws it for a report.

A view only lays out figures that a study has worked out. Those that only charts need are the study's `series`.
A view imports their types for annotations alone, so that printing to the terminal loads none of that work.
"""
