"""What the naive schedulers share: one attention rank, with its requests and its tiers.

A page is its whole prefix. Memory is counted in pages of the full layers.
"""

import math
from dataclasses import dataclass, field
from itertools import count


@dataclass(frozen=True, kw_only=True)
class Setup:
    page: int
    capacity: int
    batch_tokens: int
    max_sequences: int
    ahead: bool = True
    accepted: float = 1
    drafts: int = 0
    kind: str | None = None  # of the other layers: window, chunked or state
    span: int = 0  # in tokens
    weight: int = 0  # of one of their pages, or of a state
    grid: int = 1
    tiers: tuple = ()  # the capacity of each, and its nanoseconds to load a page


@dataclass(eq=False)
class Request:
    prompt: int
    output: int
    max_tokens: int
    pages: list  # that it could share: of its prompt, then of its own output
    remote: bool = False
    generated: int = 0
    computed: int = 0
    settled: int = 0
    base: int | None = None  # the tokens that it had generated when it began to decode
    decodes: int = 0
    in_flight: int = 0
    holds: bool = False
    loaded_at: float = 0
    floor: int = 0  # the tokens that it has room for, whatever it has computed
    pinned: list = field(default_factory=list)
    kept: list = field(default_factory=list)  # the pinned pages of the other layers
    behind: int = 0
    fork: int = 0
    own: int = 0
    duplicates: int = 0
    seen_after: int = 0  # the steps that must end before its load is known to have
    read: int | None = None
    token_times: list = field(default_factory=list)

    @property
    def known(self):
        return self.prompt + self.generated

    @property
    def prefilled(self):
        return self.base is not None and self.settled >= self.prompt + self.base - 1


def leading(pages, holds):
    return next((count for count, page in enumerate(pages) if not holds(page)), len(pages))


class Rank:
    reserves_prompt_while_loading = False

    def __init__(self, setup, role):
        self.setup, self.role = setup, role
        self.waiting, self.loading, self.running, self.holders = [], [], [], []
        self.tiers, self.links = [[] for _ in setup.tiers], [0 for _ in setup.tiers]
        self.clock, self.steps_ended = count(), 0
        self.notices = []  # the requests that have ended here, or been given room for their KV

    def pages_for(self, tokens):
        return -(-tokens // self.setup.page)

    def planned(self, request, more=0):
        return request.base + math.floor((request.decodes + more) * self.setup.accepted)

    def finishing(self, request):
        return request.base is not None and self.planned(request) >= request.max_tokens

    def decoded_to(self, request, more=0):
        return request.prompt + min(self.planned(request, more), request.output) - 1

    def full_hit(self, request):
        """How deep the GPU holds it, and then each tier as well."""
        most = request.pages[: (request.known - 1) // self.setup.page]
        depths = [leading(most, self.holds)]
        for tier in self.tiers:
            depths.append(depths[-1] + leading(most[depths[-1] :], tier.__contains__))
        return depths

    def store(self, index, pages):
        tier = self.tiers[index]
        tier[:] = (pages + [page for page in tier if page not in pages])[: self.setup.tiers[index][0]]

    def offload(self, pages):
        for index in range(len(self.tiers)):
            self.store(index, pages)

    def admit(self, depths, now):
        """Returns whether it can run at once."""
        request = self.waiting.pop(0)
        self.holders.append(request)
        request.holds, request.base, request.decodes = True, None, 0
        request.computed = request.settled = depths[-1] * self.setup.page
        request.read = request.computed if request.read is None else request.read
        self.adopt(request, depths[0])
        if request.remote:
            request.computed = request.settled = request.prompt
            request.loaded_at = math.inf
            self.slide(request)
            self.notices.append(request)
        for index in range(len(self.tiers)):
            if pages := depths[index + 1] - depths[index]:
                self.store(index, request.pages[depths[index] : depths[index + 1]])
                self.links[index] = max(self.links[index], now) + pages * self.setup.tiers[index][1]
                request.loaded_at = max(request.loaded_at, self.links[index])
        if request.loaded_at > now:
            request.floor, request.seen_after = request.known if self.reserves_prompt_while_loading else 0, None
            self.grow(request)
            self.loading.append(request)
        return request.loaded_at <= now

    def prefill(self, request, chunk):
        request.computed += chunk
        request.in_flight += 1
        self.grow(request)
        if request.computed == request.known:
            request.base = request.generated + 1
        return request, chunk, request.computed

    def decode(self, request):
        request.decodes += 1
        request.in_flight += 1
        request.computed = self.decoded_to(request)
        self.grow(request)
        return request, 0, request.computed

    def complete(self, step, now):
        self.steps_ended += 1
        for request, chunk, computed in step:
            request.in_flight -= 1
            if request.generated == request.output or not (request.holds or self.keeps_token):
                continue
            request.settled = computed
            if request.prefilled:
                if chunk and request.holds:
                    self.publish(request, computed)
                    self.offload(self.offloaded(request))
                self.emit(request, computed + 1 - request.prompt, now)

    def emit(self, request, generated, now):
        request.generated = generated
        request.token_times.append(now)
        if generated == request.output:
            self.leave(request)
            if request.holds and self.role != "prefill":
                self.finish(request)
            self.notices.append(request)

    def leave(self, request):
        for queue in (self.waiting, self.running):
            if request in queue:
                queue.remove(request)

    def release(self, request):
        if request.holds:
            self.holders.remove(request)
        request.duplicates = 0
        request.holds, request.own, request.floor, request.pinned, request.kept = False, 0, 0, [], []
