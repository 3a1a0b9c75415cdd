"""The ways in which text tends to differ from one request to the next."""

import re
import unicodedata
from collections.abc import Callable

import msgspec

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


def sorted_json(text: str) -> str:
    """Text with the keys sorted in any JSON object that runs from its first brace to its last."""
    start, end = text.find("{"), text.rfind("}") + 1
    try:
        inside = msgspec.json.encode(msgspec.json.decode(text[start:end]), order="sorted")
    except (msgspec.DecodeError, RecursionError):
        return text
    return text[:start] + inside.decode() + text[end:]


# Each gives one spelling to texts that say the same.
REWORDINGS: dict[str, Callable[[str], str]] = {
    "unicode": lambda text: unicodedata.normalize("NFC", text),
    "whitespace": lambda text: " ".join(text.split()) or text,
    "key_order": sorted_json,
}
