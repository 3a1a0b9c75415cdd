"""Figures and names as the terminal shows them."""

import shlex


def printable(text: str) -> str:
    """Text from a log, with control characters spelled out so that it cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def dollars(amount: float | None, beside: float | None = None) -> str:
    """With the decimals that suit `beside`, the largest amount in view."""
    if amount is None:
        return "-"
    scale = abs(amount if beside is None else beside)
    places = 6 if 0 < scale < 0.001 else 4 if 0 < scale < 1 else 2
    return f"{'-' * (round(amount, places) < 0)}${abs(amount):,.{places}f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z.1%}"


def seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{3 if abs(value) < 1 else 2}f} s"


def figure(value: float) -> str:
    """Whole if it is large, and else to three figures."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def tokens(count: float) -> str:
    """To three figures."""
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.9995:
            return f"{float(f'{count / size:.3g}'):,g}{suffix}"
    return f"{count:.0f}"


def span(duration_s: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if duration_s >= 2 * size:
            return f"{duration_s / size:,.1f} {unit}"
    return f"{duration_s:.3g} s"


def options(settings: list[str]) -> str:
    return " ".join(f"--set {shlex.quote(setting)}" for setting in settings)
