"""What reading a log assumed, skipped and left out. All of it reaches the user."""

from collections import Counter
from dataclasses import dataclass, field

from sim.errors import shown
from sim.units import counted, some


@dataclass
class Notes:
    skipped_lines: dict[str, list[int]] = field(default_factory=dict)  # by file
    unused_fields: set[str] = field(default_factory=set)
    named_columns: set[str] = field(default_factory=set)  # the keys of the setting `columns` that a table has
    unknown_files: list[str] = field(default_factory=list)
    damaged_files: list[str] = field(default_factory=list)
    files_of_totals: list[str] = field(default_factory=list)  # that came with calls
    file_sizes: dict[str, int] = field(default_factory=dict)  # of every file, in order
    tables: set[str] = field(default_factory=set)  # the files that are tables of calls
    files_with_bodies: set[str] = field(default_factory=set)
    _assumed: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def assume(self, sentence: str) -> None:
        self._assumed[sentence] = None

    def count(self, sentence: str, noun: str = "request", times: int = 1) -> None:
        """Report something left out or guessed. `sentence` has a {} for the number of times."""
        if times:
            self._counts[sentence, noun] += times

    def skip_lines(self, file: str, lines: list[int], why: str) -> None:
        self.skipped_lines[file] = lines
        where = f"{'lines' if len(lines) > 1 else 'line'} {some(lines, 20)}"
        self.assume(f"Skipped {counted(len(lines), 'line')} of {file} as {why}: {where}.")

    def extend(self, later: "Notes") -> None:
        """Take in the notes on the files that come next."""
        self.skipped_lines |= later.skipped_lines
        self.unused_fields |= later.unused_fields
        self.named_columns |= later.named_columns
        self.unknown_files += later.unknown_files
        self.damaged_files += later.damaged_files
        self.tables |= later.tables
        self.files_with_bodies |= later.files_with_bodies
        self._assumed |= later._assumed
        self._counts.update(later._counts)

    def end_reading(self) -> None:
        """Say what is known only once every file has been read."""
        if unused := sorted(map(shown, self.unused_fields)):
            self.assume(f"Fields that mean nothing to sim were not used: {some(unused, 10)}.")
        left_out = {
            "of broken JSON with the keys of a trace": self.damaged_files,
            "of totals (which are never added to calls)": self.files_of_totals,
            "in no known trace format": self.unknown_files,
        }
        # One sentence has all the names, after its colon, so that a report can do without them.
        if files := [file for group in left_out.values() for file in group]:
            kinds = " and ".join(f"{counted(len(group), 'file')} {kind}" for kind, group in left_out.items() if group)
            self.assume(f"Left out {kinds}: {some(files, 5)}.")

    def sentences(self) -> list[str]:
        return [*self._assumed, *(text.format(counted(n, noun)) for (text, noun), n in self._counts.items())]
