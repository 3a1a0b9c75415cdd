"""Edits each request as an SDK's HTTP client builds it, which is before it is signed and before a recorder sees it."""

from typing import Any

import msgspec

from sim.live.editor import Context, RequestEditor
from sim.prompt.bodies.whole import as_raw, fields_of
from sim.recorder.exchange import Labels
from sim.recorder.hooks import http_client_of, is_model_call
from sim.trace.readers.common.exchanges import endpoint_of

_BETAS = "anthropic-beta"


def install_editor(client: Any, editor: RequestEditor, labels: Labels) -> None:
    """A second editor takes the place of the first."""
    http, httpx = http_client_of(client)
    current = http.build_request
    build = current.build if isinstance(current, _EditingBuilder) else current
    http.build_request = _EditingBuilder(build, httpx, editor, labels)


class _EditingBuilder:
    def __init__(self, build: Any, httpx: Any, editor: RequestEditor, labels: Labels) -> None:
        self.build, self._httpx, self._editor, self._labels = build, httpx, editor, labels

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        request = self.build(*arguments, **options)
        try:
            return self._edited(request) if is_model_call(request) else request
        except Exception as error:
            self._editor.note_failure(error)
            return request

    def _edited(self, request: Any) -> Any:
        whole, headers = fields_of(request.content), request.headers.copy()
        betas_are_a_header = "anthropic_version" not in whole  # Bedrock and Vertex have both in the body
        if betas_are_a_header and _BETAS in headers:
            whole["anthropic_beta"] = as_raw(headers.pop(_BETAS))
        session, route, scope = self._labels.now()
        fields = self._editor.edit_fields(whole, Context(session, route, scope, _model(str(request.url), whole)))
        if fields is None:
            return request
        if betas_are_a_header and "anthropic_beta" in fields:
            betas = msgspec.json.decode(fields.pop("anthropic_beta"))
            headers[_BETAS] = betas if isinstance(betas, str) else ",".join(betas)
        headers.pop("content-length", None)
        content = msgspec.json.encode(fields)
        return self._httpx.Request("POST", request.url, headers=headers, content=content, extensions=request.extensions)


def _model(url: str, whole: dict[str, msgspec.Raw]) -> str | None:
    """With its platform, whose rules can differ."""
    endpoint = endpoint_of(url)
    name = (endpoint and endpoint.model) or ("model" in whole and msgspec.json.decode(whole["model"], type=str)) or None
    return f"{endpoint.platform}/{name}" if name and endpoint and endpoint.platform else name
