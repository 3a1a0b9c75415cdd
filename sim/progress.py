"""How long work reports on itself, with no printing of its own."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # stage, done, total (0 if unknown)


def silent(stage: str, done: int, total: int) -> None:
    """The Progress that reports nothing."""
