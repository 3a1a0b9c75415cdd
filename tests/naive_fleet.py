"""Caches and an engine once more, a page and a step at a time, to check the real ones against.

A page is its whole prefix.
"""

from dataclasses import dataclass, field


def prefixes(ids):
    return [tuple(ids[:depth]) for depth in range(1, len(ids) + 1)]


def leading(pages, holds):
    return next((count for count, page in enumerate(pages) if not holds(page)), len(pages))


def lru(requests, capacity):
    """Each request's hit, in pages."""
    held, hits = [], []
    for pages in requests:
        hits.append(leading(pages, held.__contains__))
        held = (pages + [page for page in held if page not in pages])[:capacity]
    return hits


def fifo(requests, capacity):
    held, hits = [], []
    for pages in requests:
        hits.append(leading(pages, held.__contains__))
        for page in pages:
            held = held if page in held else [page, *held][:capacity]
    return hits


def optimal(requests, capacity):
    held, hits = set(), []
    for index, pages in enumerate(requests):
        hits.append(leading(pages, held.__contains__))
        later = requests[index + 1 :]
        need = {page: leading(later, lambda others, page=page: page not in others) for page in held | set(pages)}
        held = set(sorted(need, key=lambda page: (need[page], len(page)))[:capacity])
    return hits


def ttl(requests, times, life):
    """Each request's hit, the mean pages held over whole seconds, and the most."""
    used, hits, held, peak = {}, [], 0, 0
    for now in range(times[0], times[-1] + 1):
        for pages in (pages for pages, time in zip(requests, times, strict=True) if time == now):
            hits.append(leading(pages, lambda page, now=now: page in used and now - used[page] < life))
            used.update(dict.fromkeys(pages, now))
            peak = max(peak, sum(now - last < life for last in used.values()))
        held += sum(now - last < life for last in used.values()) * (now < times[-1])
    return hits, held / max(times[-1] - times[0], 1), peak


@dataclass(eq=False)
class Request:
    time: float
    prompt: int
    output: int
    pages: list  # that it could share: of its prompt, then of its own output
    generated: int = 0
    computed: int = 0
    allocated: int = 0
    pinned: list = field(default_factory=list)
    decoding: bool = False
    read: int | None = None
    first_token: float | None = None
    end: float | None = None

    @property
    def known(self):
        return self.prompt + self.generated


def vllm(lines, page, capacity, batch_tokens, step_ns):
    """Mooncake lines on one replica. `step_ns(tokens, prefills)` times a step."""
    arrivals = []
    for index, line in enumerate(lines):
        prompt, output = line["input_length"], line["output_length"]
        ids = line["hash_ids"][: prompt // page]
        own = [("own", index)] * ((prompt + output - 1) // page - len(ids))
        arrivals.append(Request(line["timestamp"] * 10**6, prompt, output, prefixes(ids + own)))
    requests, waiting, running, cached, now = list(arrivals), [], [], [], 0  # cached: the next to be evicted last

    def pages_for(tokens):
        return -(-tokens // page)

    def in_use():
        shared = {p for request in running for p in request.pinned}
        return len(shared) + sum(request.allocated - len(request.pinned) for request in running)

    def held(p):
        return p in cached or any(p in request.pinned for request in running)

    def pin(request, tokens):
        request.pinned = request.pages[: max(tokens // page, len(request.pinned))]
        cached[:] = [p for p in cached if p not in request.pinned]

    def release(request):
        pin(request, request.computed)
        running.remove(request)
        cached[:0] = [p for p in request.pinned if not held(p)]
        request.pinned, request.allocated, request.decoding = [], 0, False

    def evict():
        del cached[capacity - in_use() :]

    def prefill(request):
        chunks[request] = min(request.known - request.computed, batch_tokens - sum(chunks.values()))
        pin(request, request.computed + chunks[request])

    while arrivals or waiting or running:
        if not waiting and not running:
            now = max(now, arrivals[0].time)
        while arrivals and arrivals[0].time <= now:
            waiting.append(arrivals.pop(0))

        preempted = False
        while in_use() + sum(pages_for(r.known) - r.allocated for r in running) > capacity:
            waiting.insert(0, running[-1])
            release(running[-1])
            preempted = True
        for request in running:
            request.allocated = pages_for(request.known)
        evict()
        chunks = {request: 1 for request in running if request.decoding}
        decodes = len(chunks)
        for request in running:
            if not request.decoding:
                prefill(request)
        while waiting and not preempted and sum(chunks.values()) < batch_tokens and len(running) < batch_tokens:
            request = waiting[0]
            hit = min(leading(request.pages, held), (request.known - 1) // page)
            free_to_share = sum(p not in cached for p in request.pages[:hit])
            if in_use() + pages_for(request.known) - free_to_share > capacity:
                break
            running.append(waiting.pop(0))
            request.computed, request.allocated = hit * page, pages_for(request.known)
            request.read = hit * page if request.read is None else request.read
            pin(request, request.computed)
            evict()
            prefill(request)

        tokens = sum(chunks.values())
        now += step_ns(tokens, tokens > decodes) if tokens else 0
        for request in [request for request in running if chunks.get(request)]:
            request.computed += chunks[request]
            if request.computed == request.known:
                request.generated, request.decoding = request.generated + 1, True
                request.first_token = request.first_token or now
                if request.generated == request.output:
                    request.end = now
                    release(request)
    return [(request.read, request.first_token, request.end) for request in requests]
