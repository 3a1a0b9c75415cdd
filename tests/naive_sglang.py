"""SGLang's scheduler once more, a page and a step at a time."""

from dataclasses import dataclass

from naive_rank import Rank, leading


@dataclass(eq=False)
class Node:
    pages: list
    used: int


class Sglang(Rank):
    """With full layers alone. A node is a leaf if no other begins with a child of its last page."""

    keeps_token = False

    reserves_prompt_while_loading = True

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
