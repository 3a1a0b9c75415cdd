"""Errors that the user can mend. The command prints them without a traceback and exits with 2."""

import re

import msgspec


class InputError(ValueError):
    """Bad input or usage. The message says where it is and what to do."""


class FieldError(InputError):
    """A bad value in one record. Whoever knows the file and line adds them."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """So that a worker can send it back."""
        return FieldError, (self.field, self.problem)

    def under(self, parent: str) -> "FieldError":
        """The same error, seen from the record that holds `parent`."""
        joint = "." if parent and self.field and not self.field.startswith("[") else ""
        return FieldError(parent + joint + self.field, self.problem)

    def at(self, file: str, line: int) -> InputError:
        return InputError(f"{file}, line {line}: {self}")


def field_error(error: msgspec.ValidationError, parent: str = "") -> FieldError:
    """Restate one of msgspec's errors with the field first."""
    problem, _, path = str(error).partition(" - at `")
    path = path.rstrip("`").removeprefix("$").removeprefix(".")
    if named := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", problem, re.DOTALL):
        problem = "is missing" if named[1] == "missing required" else "is not a known field"
        return FieldError(named[2], problem).under(path).under(parent)
    return FieldError(path, problem[0].lower() + problem[1:].replace("`", "")).under(parent)


def shown(value: object) -> str:
    """A value as an error message quotes it: escaped, and short even if the value is not."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
