"""Records the calls of an `anthropic` or `openai` client as a text-free native trace."""

import functools
import logging
import os
from typing import TypeVar

from sim.privacy.key import user_key
from sim.recorder.exchange import Label, Labels
from sim.recorder.hooks import install_hooks
from sim.recorder.writer import Writer

Client = TypeVar("Client")


def record(
    client: Client,
    path: str | os.PathLike[str],
    *,
    session: Label = None,
    route: Label = None,
    scope: Label = None,
    key: str | None = None,
) -> Client:
    """Append a line to `path` for each call that `client` makes from now on, and return the client.

    A label is a string, or a function that is called as each request is sent. `key` keys the hashes,
    and every process that records one application must use the same. By default it is $PREFIXSIM_KEY,
    or else a secret that is kept for the user on this machine.
    Raises InputError if the file cannot be written or the client is of another kind. After that, a
    problem is logged as a warning and never reaches the caller.
    """
    writer = Writer(path, key or _default_key())
    install_hooks(client, Labels(session, route, scope), writer.submit)
    return client


def flush_recordings(timeout_s: float = 10) -> None:
    """Wait until every finished call is in its file. This happens anyway when the program ends."""
    Writer.flush_all(timeout_s)


def _default_key() -> str:
    secret, fault = user_key()
    if fault:
        _warn_once(fault)
    return secret


@functools.cache
def _warn_once(fault: str) -> None:
    logging.getLogger("sim.recorder").warning(
        "No key can be kept for this user (%s), so this process has one of its own. Its prompts will seem to share "
        "nothing with those that other processes record: set PREFIXSIM_KEY to one secret for them all.",
        fault,
    )
