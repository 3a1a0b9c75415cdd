"""vLLM's scheduler once more, a page and a step at a time."""

import math
from itertools import takewhile

from naive_rank import Rank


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
