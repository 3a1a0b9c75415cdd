"""vLLM's and SGLang's schedulers once more, for one attention rank, a page and a step at a time.

A page is its whole prefix. Memory is counted in pages of the full layers.
"""

import math
from dataclasses import dataclass, field
from itertools import count, takewhile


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
            request.floor, request.seen_after = request.known if isinstance(self, Sglang) else 0, None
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


class Vllm(Rank):
    keeps_token = True

    def __init__(self, setup, role):
        super().__init__(setup, role)
        # When each page was last used, by whether it is of the other layers (None for a spare copy) and its prefix.
        self.cached = {}

    def pinned(self):
        return {(False, page) for r in self.holders for page in r.pinned} | {
            (True, page) for r in self.holders for page in r.kept
        }

    def size(self, keys):
        return sum(self.setup.weight if other else 1 for other, _ in keys)

    def free(self):
        return self.setup.capacity - self.size(self.pinned()) - sum(request.own for request in self.holders)

    def holds(self, page):
        return (False, page) in self.cached

    def use(self, other, pages):
        self.cached.update(dict.fromkeys([(other, page) for page in pages], next(self.clock)))
        self.evict()

    def evict(self):
        while self.size(unpinned := self.cached.keys() - self.pinned()) > self.free():
            del self.cached[
                min(unpinned, key=lambda key: (self.cached[key], -len(key[1]) if key[0] is not None else -math.inf))
            ]

    def behind(self, tokens):
        """The pages of the other layers that are not needed to go on from so many tokens."""
        setup = self.setup
        if setup.kind == "window":
            return max(tokens - setup.span + 1, 0) // setup.page
        if setup.kind == "chunked":
            return (tokens - tokens % setup.span) // setup.page
        return max(tokens // setup.page - 1, 0) if setup.kind else tokens // setup.page

    def needed(self, request, depth):
        return request.pages[self.behind(depth * self.setup.page) : depth]

    def need(self, request, tokens):
        setup, pages = self.setup, self.pages_for(tokens)
        others = pages - request.behind
        if setup.kind == "window" and request.prefilled:
            others = min(pages, self.pages_for(setup.span - 1) + 1)
        others = 2 if setup.kind == "state" else max(others - len(request.kept), 0)
        return pages - len(request.pinned) + request.duplicates + setup.weight * others

    def grow(self, request):
        request.own = self.need(request, request.computed)
        self.evict()

    def slide(self, request):
        request.behind = max(request.behind, self.behind(request.settled))
        if passed := [page for page in request.kept if len(page) <= request.behind]:
            request.kept = request.kept[len(passed) :]
            self.use(True, passed)

    def adopt(self, request, depth):
        request.pinned = request.pages[:depth]
        self.use(False, request.pinned)
        request.behind = self.behind(depth * self.setup.page)
        self.keep(request, self.needed(request, depth))

    def keep(self, request, pages, copy=False):
        if self.setup.kind != "state" and not copy:
            request.kept = request.kept + [page for page in pages if page not in request.kept]
        self.use(True, pages)

    def publish(self, request, tokens, leaves=False):
        setup, before, pages = self.setup, len(request.pinned), request.pages[: tokens // self.setup.page]
        if len(pages) <= before:
            return
        for page in takewhile(self.holds, pages[before:]):
            if (False, page) in self.pinned():
                request.duplicates += 1
            else:
                self.cached[None, object()] = self.cached[False, page]
        request.own, request.pinned = 0, pages
        self.use(False, pages[before:])
        ends = [(request.prompt - 1) // setup.page, request.prompt // setup.page]
        ends.insert(0, min(request.fork, ends[0]))
        if setup.kind == "state":
            ends += [len(pages)] if request.prefilled else []
            for end in (end - end % setup.grid for end in ends):
                self.keep(request, pages[end - 1 : end] if end > before else [])
        elif setup.kind:
            wanted = pages if setup.kind == "chunked" else [page for end in ends for page in self.needed(request, end)]
            fresh = [page for page in pages[max(before, request.behind) :] if page in wanted]
            is_reply = request.base is not None and len(pages) * setup.page >= request.prompt + request.base
            self.keep(request, fresh, copy=is_reply)
        if not leaves:
            self.grow(request)

    def offloaded(self, request):
        return request.pinned[: request.prompt // self.setup.page]

    def finish(self, request):
        self.publish(request, request.computed, leaves=True)
        self.offload(self.offloaded(request))
        self.release(request)

    def release(self, request):
        pinned, kept, duplicates = request.pinned, request.kept, request.duplicates
        super().release(request)
        self.use(False, pinned)
        self.cached.update({(None, object()): self.cached[False, pinned[0]] for _ in range(duplicates)})
        self.use(True, kept)

    def schedule(self, now):
        self.step, self.budget, self.preempted = [], self.setup.batch_tokens, False
        for request in list(self.running):
            if not self.run(request):
                break
        for request in [r for r in self.loading if r.loaded_at <= now and (r.seen_after or 0) <= self.steps_ended]:
            if self.budget <= 0 or self.preempted or self.need(request, request.known) - request.own > self.free():
                return self.step
            self.loading.remove(request)
            if request.remote:
                self.publish(request, request.prompt)
                request.remote, request.base = False, 0
            self.running.append(request)
            self.run(request)
        passed_over = []
        while self.waiting and self.budget > 0 and not self.preempted:
            if self.is_being_loaded(self.waiting[0]):
                passed_over.append(self.waiting.pop(0))
            elif not self.admit_head(now):
                break
        self.waiting[:0] = passed_over
        return self.step

    def run(self, request):
        """Returns False if it must wait for memory that a step in flight holds."""
        if request not in self.running or self.budget <= 0 or self.finishing(request):
            return True
        chunk = min(request.known - request.computed, self.budget)
        tokens = request.computed + chunk if request.base is None else self.decoded_to(request, 1)
        self.slide(request)
        while request in self.running and self.need(request, tokens) - request.own > self.free():
            if self.running[-1].in_flight and (self.role != "both" or self.tiers):
                return False
            victim = self.running.pop()
            self.publish(victim, victim.settled, leaves=True)
            self.release(victim)
            self.waiting.insert(0, victim)
            self.preempted = True
        if request in self.running:
            self.add(request, chunk)
        return True

    def add(self, request, chunk):
        if request.base is None:
            self.step.append(self.prefill(request, chunk))
            self.publish(request, request.computed)
            self.budget -= chunk
        else:
            self.step.append(self.decode(request))
            self.budget -= 1 + self.setup.drafts

    def is_being_loaded(self, request):
        depths, page = self.full_hit(request), self.setup.page
        loads = [other.pages[len(other.pinned) : other.computed // page] for other in self.loading]
        return depths[0] < depths[-1] and any(request.pages[depths[0]] in pages for pages in loads)

    def admit_head(self, now):
        setup, request = self.setup, self.waiting[0]
        depths = self.full_hit(request)
        resumable = (
            depth
            for depth in range(depths[-1], -1, -1)
            if all((True, page) in self.cached for page in self.needed(request, depth))
        )
        hit, pages = next(resumable), self.pages_for(request.known)
        fork, depths = depths[-1] if depths[-1] > hit else 0, [min(depth, hit) for depth in depths]
        chunk = min(request.known - hit * setup.page, self.budget)

        in_flight = self.pages_for(min((1 + setup.ahead) * setup.batch_tokens, request.known))
        most = min(pages, self.pages_for(setup.span - 1) + 1 + in_flight)
        others = min(len(self.needed(request, hit)) + max(most - hit, self.pages_for(chunk)), most)
        shared = sum((False, page) in self.pinned() for page in request.pages[: depths[0]])
        wanted = pages - shared + setup.weight * (2 if setup.kind == "state" else others)
        if wanted > self.free() or len(self.running) + len(self.loading) >= setup.max_sequences:
            return False
        if request.remote or depths[0] < hit:
            promised = sum(self.need(r, r.known) - r.own for r in self.loading + self.running if r.base is None)
            if (pages if request.remote else hit) - shared + promised > self.free():
                return False
        request.fork = fork
        if self.admit(depths, now):
            self.running.append(request)
            self.add(request, chunk)
        return True


@dataclass(eq=False)
class Node:
    pages: list
    used: int


class Sglang(Rank):
    """With full layers alone. A node is a leaf if no other begins with a child of its last page."""

    keeps_token = False

    def __init__(self, setup, role, first_share):
        super().__init__(setup, role)
        self.nodes, self.chunked, self.full, self.tries = [], None, False, 0
        self.first_share = self.share = first_share

    def pinned(self):
        return {page for request in self.holders for page in request.pinned}

    def free(self):
        return self.setup.capacity - len(self.pinned()) - sum(request.own for request in self.holders)

    def holds(self, page):
        return any(page in node.pages for node in self.nodes)

    def touch(self, pages):
        """Matches or inserts a path."""
        held = pages[: leading(pages, self.holds)]
        for node in list(self.nodes):
            if held and held[-1] in node.pages[:-1]:
                cut = node.pages.index(held[-1]) + 1
                self.nodes.append(Node(node.pages[cut:], next(self.clock)))
                node.pages = node.pages[:cut]
        if len(held) < len(pages):
            self.nodes.append(Node(pages[len(held) :], 0))
        now = next(self.clock)
        for node in self.nodes:
            node.used = now if node.pages[0] in pages else node.used

    def evict(self, more=0):
        while unpinned := [node for node in self.nodes if node.pages[0] not in self.pinned()]:
            if sum(len(node.pages) for node in unpinned) + more <= self.free():
                return
            leaves = [node for node in unpinned if all(other.pages[0][:-1] != node.pages[-1] for other in self.nodes)]
            self.nodes.remove(min(leaves, key=lambda node: node.used))

    def need(self, request, tokens):
        return self.pages_for(max(tokens, request.floor)) - len(request.pinned)

    def grow(self, request):
        request.own = self.need(request, request.computed)
        self.evict()

    def slide(self, request):
        pass

    def adopt(self, request, depth):
        request.pinned = request.pages[:depth]
        self.touch(request.pinned)

    def publish(self, request, tokens):
        pages = request.pages[: tokens // self.setup.page]
        if len(pages) > len(request.pinned) and self.role != "decode":
            self.adopt(request, len(pages))
            self.grow(request)

    def offloaded(self, request):
        return request.pinned

    def leave(self, request):
        self.full &= request not in self.running
        super().leave(request)

    def finish(self, request):
        self.touch(request.pinned)
        self.publish(request, request.computed)
        self.offload(request.pinned)
        self.release(request)

    def declared(self, request):
        room = (self.setup.capacity - 1) * self.setup.page - request.prompt - 1
        return max(min(request.max_tokens, room), request.output)

    def schedule(self, now):
        self.preempted = False
        if self.chunked:
            self.publish(self.chunked, self.chunked.computed)
        if self.role == "decode":
            self.receive(now)
        if not self.holders and not self.waiting:
            self.share = self.first_share
        return self.prefills(now) or self.decodes()

    def receive(self, now):
        for request in [request for request in self.loading if request.loaded_at <= now]:
            self.loading.remove(request)
            request.remote, request.base = False, 1
            self.running.append(request)
            self.emit(request, 1, now)
        while self.waiting and self.waiting[0].remote and len(self.holders) < self.setup.max_sequences:
            wanted = self.waiting[0].prompt + 512 * (len(self.holders) + 1)
            if self.holders and wanted > self.free() * self.setup.page:
                return
            self.admit([0], now)

    def prefills(self, now):
        setup = self.setup
        self.full &= bool(self.running)
        loaded = [request for request in self.loading if request.loaded_at <= now]
        if not self.chunked and not loaded:
            if self.full or not self.waiting or self.waiting[0].remote:
                return []
            if len(self.holders) >= setup.max_sequences:
                self.full = True
                return []
        if self.waiting and self.role != "decode":
            for request in reversed(self.waiting) if self.tries % 32 == 0 else ():
                pages = request.pages[: request.known // setup.page]
                self.touch(pages[: leading(pages, self.holds)])
            self.tries += 1

        self.chunks = {}
        self.aside = sum((self.declared(request) - request.generated) * self.share for request in self.running)
        if not self.chunked or self.resume(self.chunked):
            for request in loaded:
                if self.budget() > 0 and not self.chunked:
                    self.loading.remove(request)
                    self.resume(request)
            self.admit_waiting(now)
        step = [self.prefill(request, chunk) for request, chunk in self.chunks.items()]
        self.running += [request for request in self.chunks if request is not self.chunked]
        if self.chunked and step:
            self.full = False
        elif self.chunked and self.loading and not self.running and self.chunked.settled == self.chunked.computed:
            self.retract(self.chunked)
            self.chunked = None
        return step

    def budget(self):
        return self.setup.batch_tokens - sum(self.chunks.values())

    def spare(self):
        return self.free() * self.setup.page - self.aside

    def resume(self, request):
        held = max(self.pages_for(request.computed) * self.setup.page, request.floor) - request.computed
        chunk = min(request.known - request.computed, self.budget(), held + max(int(self.spare()), 0))
        self.chunked = request
        if chunk <= 0 or self.owed() + self.need(request, request.computed + chunk) - request.own > self.free():
            return False
        self.chunked = None
        self.take(request, chunk, held)
        return True

    def owed(self):
        return sum(self.need(request, request.computed + chunk) - request.own for request, chunk in self.chunks.items())

    def take(self, request, chunk, held=0):
        self.chunks[request] = chunk
        self.aside += (self.pages_for(max(chunk - held, 0)) + 1) * self.setup.page
        if request.computed + chunk < request.known:
            self.chunked = request
        else:
            self.aside += self.declared(request)

    def admit_waiting(self, now):
        setup = self.setup
        while self.waiting and not self.waiting[0].remote and (self.budget() > 0 or self.spare() <= 0):
            self.full |= len(self.holders) >= setup.max_sequences
            if self.full:
                return
            request = self.waiting[0]
            depths = self.full_hit(request)
            self.touch(request.pages[: depths[0]])
            shared = len(self.pinned() & set(request.pages[: depths[0]]))
            wanted = request.known + (1 - shared) * setup.page + self.declared(request) - request.generated
            self.full = bool(self.holders) and wanted >= self.spare()
            if self.full or self.chunked:
                return
            if self.admit(depths, now):
                self.take(request, min(request.known - request.computed, self.budget()))
            self.full = self.spare() <= 0

    def decodes(self):
        finishing = [request for request in self.running if self.finishing(request)]
        for request in finishing:
            self.leave(request)
        if not self.running or (finishing and not self.can_decode()):
            return []
        if self.can_decode():
            least = 0.14 * self.first_share
            self.share = max(self.share - (self.first_share - least) / 600, least)
        while not self.can_decode():
            victim = min(reversed(self.running), key=lambda request: (request.generated, -request.prompt))
            self.leave(victim)
            self.retract(victim)
            self.evict(self.pages_for(20 * len(self.running)))
            generated = sum(request.generated + 20 for request in self.running)
            self.share = min(generated / (sum(map(self.declared, self.running)) + 1), 1)
        return [self.decode(request) for request in self.running]

    def can_decode(self):
        return sum(self.need(r, self.decoded_to(r, 1)) - r.own for r in self.running) <= self.free()

    def retract(self, request):
        self.release(request)
        self.waiting.insert(0 if self.role == "decode" else len(self.waiting), request)
        self.preempted = True
