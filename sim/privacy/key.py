"""The secret that is kept for the user, so that all their processes hash alike and nobody else can."""

import contextlib
import functools
import os
import secrets
import tempfile
from pathlib import Path
from typing import NamedTuple

# Drawn on import, so that threads and forked processes share it.
_PASSING_SECRET = secrets.token_hex(32)


class UserKey(NamedTuple):
    secret: str
    fault: str | None = None  # why it is not kept, and so ends with this process


def user_key() -> UserKey:
    """$PREFIXSIM_KEY, or else the kept secret, which is made on first use. It never fails, and is never empty."""
    given = os.environ.get("PREFIXSIM_KEY")
    return UserKey(given) if given else kept_key()


@functools.cache
def kept_key() -> UserKey:
    import platformdirs

    try:
        path = platformdirs.user_state_path("prefixsim", appauthor=False) / "key"
        if not path.exists():
            _create(path)
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, RuntimeError, UnicodeError) as error:  # RuntimeError is for a user with no home
        return UserKey(_PASSING_SECRET, str(error))
    return UserKey(secret) if secret else UserKey(_PASSING_SECRET, f"{path} is empty")


def _create(path: Path) -> None:
    """A link appears whole and never replaces a file, so of several processes the first wins and all read its key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as scratch:  # only its owner can read it
        print(secrets.token_hex(32), file=scratch, flush=True)
        os.fsync(scratch.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(scratch.name, path)
