"""What the readers of logs with request bodies share."""

from sim.errors import FieldError
from sim.prompt.bodies import BodyEncoder
from sim.prompt.bodies.body import Body
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Reader


class BodyReader(Reader):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._bodies = BodyEncoder(builder.scenario.client.normalize)

    def add_call(self, call: Call, body: Body | None, field: str) -> None:
        """Add a call by its body, or by its usage alone if the log does not hold the whole prompt."""
        if body:
            _describe(call, body)
        model = self.builder.catalog.model(call.model)
        try:
            prompt = self._bodies.encode(body, model) if body else None
        except FieldError as error:
            if not call.failed:  # else that may be why it failed
                raise error.under(field) from None
            prompt = None
        if not body or not prompt:
            if not call.failed and call.usage.prompt_tokens is not None:
                self.builder.count("The body is missing or cut short for {}, so only the usage is used.")
            return self.builder.add_usage_only(call)
        if self.builder.on_body:
            self.builder.on_body(self.builder.file, call.line, prompt, lambda: self._bodies.sources(body, model))
        self.builder.files_with_bodies.add(self.builder.file)
        return self.builder.add(call, prompt)


def _describe(call: Call, body: Body) -> None:
    """Fill in what the body says of a call."""
    call.usage = body.billed(call.usage)
    if body.prompt_cache_key:  # it partitions OpenAI's cache
        call.scope = f"{call.scope or ''}/{body.prompt_cache_key}"
