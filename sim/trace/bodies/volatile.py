"""Text that tends to differ from one request to the next, and the same text with that taken out."""

import re
import unicodedata
from collections.abc import Callable

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[AaPp][Mm])?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]20\d\d|{_MONTH} {_DAY},? \d{{4}}|{_DAY} {_MONTH},? \d{{4}}"
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_UNIX_TIME = r"1[5-9]\d{8}(?:\d{3}|\.\d{1,9})?"

# The first that matches at a place names what changed there.
PATTERNS = {
    "clock": re.compile(
        rf"(?<![\w.])(?:(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? | at ){_TIME})?|{_TIME}|{_WEEKDAY}|{_UNIX_TIME})(?!\w)"
    ),
    "version": re.compile(r"(?<![\w.])v?\d{1,9}(?:\.\d{1,9}){2}(?:[-+.]\w{1,20})?(?![\w])"),
    "id": re.compile(r"(?<![\w-])(?=[\w-]{4,80}(?![\w-]))[A-Za-z_-]*\d[\w-]*", re.ASCII),
}


def _masking(kind: str) -> Callable[[str], str]:
    return lambda text: PATTERNS[kind].sub(f"<{kind}>", text)


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "unicode": lambda text: unicodedata.normalize("NFC", text),
    "whitespace": lambda text: " ".join(text.split()) or text,
    **{kind: _masking(kind) for kind in PATTERNS},
}
