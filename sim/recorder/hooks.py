"""Watches an SDK's HTTP client through its event hooks.

On the caller's thread this only keeps references and reads the clock. Bytes pass through untouched.
"""

import functools
import importlib
import logging
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from sim.errors import InputError
from sim.recorder.exchange import MODEL_CALL, Exchange, Labels

_log = logging.getLogger("sim.recorder")
_watchers: "weakref.WeakKeyDictionary[Any, _Watcher]" = weakref.WeakKeyDictionary()


def http_client_of(client: Any) -> tuple[Any, Any]:
    """An SDK's HTTP client, and the package that it is from. Raises InputError."""
    http = getattr(client, "_client", None)
    # The SDKs are built on httpx or httpx2, by version.
    base = next((kind for kind in type(http).__mro__ if kind.__module__.startswith("httpx")), None)
    if http is None or base is None:
        raise InputError(f"expected a client from the anthropic or openai package, got {type(client).__name__}")
    return http, importlib.import_module(base.__module__.partition(".")[0])


def is_model_call(request: Any) -> bool:
    path = request.url.path
    return request.method == "POST" and bool(MODEL_CALL.search(path)) and "/threads/" not in path


def install_hooks(client: Any, labels: Labels, finished: Callable[[Exchange], None]) -> None:
    http, httpx = http_client_of(client)
    if watcher := _watchers.get(http):  # recording it twice would count each call twice
        watcher.labels, watcher.finished = labels, finished
        return
    watcher = _watchers[http] = _Watcher(httpx, labels, finished)
    for event, hook in (("request", watcher.on_request), ("response", watcher.on_response)):
        http.event_hooks[event].append(_asynchronous(hook) if isinstance(http, watcher.httpx.AsyncClient) else hook)


def _asynchronous(hook: Callable[[Any], None]) -> Callable[[Any], Any]:
    async def awaitable(message: Any) -> None:
        hook(message)

    return awaitable


def _harmless(method: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def guarded(self: Any, message: Any) -> None:
        try:
            method(self, message)
        except Exception as error:
            _log.warning("A call was not recorded: %s", type(error).__name__)

    return guarded


class _Watcher:
    def __init__(self, httpx: Any, labels: Labels, finished: Callable[[Exchange], None]) -> None:
        self.httpx = httpx
        self.labels = labels
        self.finished = finished
        self._under_way: weakref.WeakKeyDictionary[Any, Exchange] = weakref.WeakKeyDictionary()

    @_harmless
    def on_request(self, request: Any) -> None:
        if is_model_call(request):
            self._under_way[request] = Exchange(request.url.path, request.content, self.labels.now())

    @_harmless
    def on_response(self, response: Any) -> None:
        exchange = self._under_way.pop(response.request, None)
        if exchange is None or response.is_redirect:
            return
        exchange.status = response.status_code
        if response.is_closed:  # a transport that has read it already
            exchange.receive(response.content)
            return self.finished(exchange)
        headers = {"content-encoding": response.headers.get("content-encoding", "identity")}
        exchange.decode = lambda raw: bytes(self.httpx.Response(200, headers=headers, content=raw).content)
        response.stream = _tee_type(self.httpx)(response.stream, exchange, self.finished)


@functools.cache
def _tee_type(httpx: Any) -> type:
    return type("Tee", (_Tee, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Tee:
    """A response's byte stream. The exchange ends when that is closed or abandoned."""

    def __init__(self, stream: Any, exchange: Exchange, finished: Callable[[Exchange], None]) -> None:
        self._stream = stream
        self._exchange = exchange
        self._finish = weakref.finalize(self, finished, exchange)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            self._exchange.receive(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._exchange.receive(chunk)
            yield chunk

    def close(self) -> None:
        self._finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._finish()
        await self._stream.aclose()
