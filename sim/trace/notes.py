"""What reading a log assumed, skipped and left out. All of it reaches the user."""

from collections import Counter
from dataclasses import dataclass, field

from sim.errors import shown
from sim.units import counted, some


@dataclass
class Notes:
    skipped_lines: dict[str, list[int]] = field(default_factory=dict)  # by file
    unused_fields: set[str] = field(default_factory=set)
    unknown_files: list[str] = field(default_factory=list)
    files_with_bodies: set[str] = field(default_factory=set)
    _assumed: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def assume(self, sentence: str) -> None:
        self._assumed[sentence] = None

    def count(self, sentence: str, noun: str = "request") -> None:
        """Report something left out or guessed. `sentence` has a {} for the number of times."""
        self._counts[sentence, noun] += 1

    def extend(self, later: "Notes") -> None:
        """Take in the notes on the files that come next."""
        self.skipped_lines |= later.skipped_lines
        self.unused_fields |= later.unused_fields
        self.unknown_files += later.unknown_files
        self.files_with_bodies |= later.files_with_bodies
        self._assumed |= later._assumed
        self._counts.update(later._counts)

    def end_reading(self) -> None:
        """Say what is known only once every file has been read."""
        if unused := sorted(map(shown, self.unused_fields)):
            self.assume(f"Fields that mean nothing to sim were not used: {some(unused, 10)}.")
        if files := self.unknown_files:
            self.assume(f"Left out {counted(len(files), 'file')} in no known trace format: {some(files, 5)}.")

    def sentences(self) -> list[str]:
        return [*self._assumed, *(text.format(counted(n, noun)) for (text, noun), n in self._counts.items())]
