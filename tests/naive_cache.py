"""The cache rules once more, a block at a time and with no cleverness, to check the real ones against."""

from collections import Counter
from dataclasses import dataclass

TTL_S = {"5m": 300, "1h": 3600}
CAUSES = ["none", "rejected", "below_minimum", "no_marker", "race", "expired", "evicted", "lookback", "longer_ttl"]
CAUSES += ["messages_changed"]


@dataclass
class Entry:
    ttl: int
    expires: float = 0
    readable: bool = False
    evicted: bool = False


class Memory:
    """The blocks held, least recently used first. A block is its whole prefix."""

    def __init__(self, capacity):
        self.capacity = capacity
        self.blocks = {}

    def touch(self, prefix, size, expires):
        for depth in range(len(prefix), 0, -1):
            _, old = self.blocks.pop(prefix[:depth], (0, 0))
            self.blocks[prefix[:depth]] = (size(prefix[depth - 1]), max(old, expires))

    def make_room(self, now):
        self.blocks = {block: held for block, held in self.blocks.items() if held[1] > now}
        evicted = []
        while self.capacity is not None and sum(size for size, _ in self.blocks.values()) > self.capacity:
            evicted.append(next(iter(self.blocks)))
            del self.blocks[evicted[-1]]
        return evicted


def worst(lost, default="none"):
    cause = max(CAUSES, key=lambda name: lost[name])
    return cause if lost[cause] else default


def is_refused(line):
    ttls = [TTL_S[block["cache"]] for block in line["blocks"] if "cache" in block]
    return len(ttls) > 4 or ttls != sorted(ttls, reverse=True)


def is_marked(line):
    return not is_refused(line) and any("cache" in block for block in line["blocks"])


def turns(lines):
    """For each turn, the request that it continues."""
    prompts = {
        index: [line["session"], line.get("scope"), *(block["id"] for block in line["blocks"])]
        for index, line in enumerate(lines)
        if line.get("session") and not is_refused(line)
    }
    continues = {}
    for index, turn in prompts.items():
        extended = [(len(p), i) for i, p in prompts.items() if i < index and p != turn and p == turn[: len(p)]]
        if extended:
            continues[index] = max(extended)[1]
    return continues


def predecessors(lines):
    """In a session: its last request with a marker, unless this one is the first to continue some other."""
    found, last, continued, continues = {}, {}, set(), turns(lines)
    for index, line in enumerate(lines):
        if line.get("session") and is_marked(line):
            if line["session"] in last and (index not in continues or continues[index] in continued):
                found[index] = last[line["session"]]
            continued.add(continues.get(index))
            last[line["session"]] = index
    return found


def replay_markers(lines, minimum, lookback, rate, per_block, capacity, similar):
    """Native lines in order of time, to (read, written for 5m, written for 1h, cause).

    `similar` gives the predecessors of requests that have none in their session.
    """
    entries, sent, pending, memory, out = {}, set(), [], Memory(capacity), []
    answered = {earlier: lines[turn]["time"] for turn, earlier in reversed(turns(lines).items())}
    follows = similar | predecessors(lines)
    for index, line in enumerate(lines):
        now, blocks = line["time"], line["blocks"]
        ids = (line.get("scope"), *(block["id"] for block in blocks))
        size = {block["id"]: block["tokens"] for block in blocks} | {ids[0]: 0}
        ends = [sum(block["tokens"] for block in blocks[:depth]) for depth in range(len(blocks) + 1)]
        markers = [(depth, TTL_S[block["cache"]]) for depth, block in enumerate(blocks, 1) if "cache" in block]
        if is_refused(line):
            out.append((0, 0, 0, "rejected"))
            continue

        for due, keys in list(pending):
            if due <= now:
                pending.remove((due, keys))
                for key in keys:
                    entries[key].readable = True

        counted, ignored = [], []
        for depth, ttl in markers:
            start = ends[counted[-1][0]] if per_block and counted else 0
            (counted if ends[depth] - start >= minimum else ignored).append((depth, ttl))

        obstacles = {
            depth: obstacle(entries[ids[: depth + 1]], depth, counted, ignored, lookback, now)
            for depth in range(1, len(ids))
            if ids[: depth + 1] in entries
        }
        hit = max((depth for depth, cause in obstacles.items() if cause is None), default=0)

        shared = max(depth for depth in range(len(ids)) if depth == 0 or ids[: depth + 1] in sent)
        lost, written = Counter(), Counter()
        for depth in range(hit + 1, len(ids)):
            tokens = blocks[depth - 1]["tokens"]
            written[next((ttl for at, ttl in counted if at >= depth), None)] += tokens
            if deeper := [at for at in obstacles if at >= depth]:
                lost[obstacles[min(deeper)]] += tokens
            elif any(depth <= at <= shared for at, _ in ignored):
                lost["below_minimum"] += tokens
            elif depth <= shared and ends[shared] >= minimum:
                lost["no_marker"] += tokens
        if index in follows and counted:
            theirs = [block["id"] for block in lines[follows[index]]["blocks"]]
            same = next((n for n, pair in enumerate(zip(ids[1:], theirs, strict=False)) if len(set(pair)) > 1), None)
            if same is not None:
                cached = min(sum(out[follows[index]][:3]), ends[counted[-1][0]])
                lost["messages_changed"] = max(cached - max(ends[same], ends[hit]), 0)
        last_is_short = ignored and (not counted or ends[ignored[-1][0]] > ends[counted[-1][0]])
        out.append((ends[hit], written[300], written[3600], worst(lost, "below_minimum" if last_is_short else "none")))

        for depth, ttl in counted:
            entry = entries.get(ids[: depth + 1])
            if entry is None or entry.expires <= now or entry.evicted:
                entries[ids[: depth + 1]] = Entry(ttl)
            elif depth > hit:
                entry.ttl = max(entry.ttl, ttl)
        for depth in sorted({at for at, _ in counted} | {hit} - {0}, reverse=True):
            entry = entries[ids[: depth + 1]]
            entry.expires = now + entry.ttl
            memory.touch(ids[: depth + 1], size.get, entry.expires)
        for block in memory.make_room(now):
            if block in entries:
                entries[block].evicted = True
        sent.update(ids[: depth + 1] for depth in range(len(ids)))
        due = min(now + (ends[-1] - ends[hit]) / rate, answered.get(index, float("inf")))
        pending.append((due, [ids[: at + 1] for at, _ in counted]))
    return out


def obstacle(entry, depth, counted, ignored, lookback, now):
    if not any(at >= depth for at, _ in counted):
        return "below_minimum" if any(at >= depth for at, _ in ignored) else "no_marker"
    if entry.expires <= now:
        return "expired"
    if entry.evicted:
        return "evicted"
    if not any(0 <= at - depth < lookback for at, _ in counted):
        return "lookback"
    if not entry.readable:
        return "race"
    if entry.ttl == 300 and any(at > depth and ttl == 3600 for at, ttl in counted):
        return "longer_ttl"
    return None


def replay_breakpoints(calls, minimum, earlier_ends):
    """OpenAI's rules from GPT-5.6 on, for calls that never race, to (read, written for 30m, written for 12h).

    A call is (time, mode, TTL, messages), a message is (role, parts), and a part is (id, tokens, TTL or None).
    """
    expires, long_until, out = {}, {}, []
    for now, mode, default_ttl, messages in calls:
        roles = [role for role, _ in messages]
        leading = next((n for n, role in enumerate(roles) if role != "developer"), len(roles))
        prefix, explicit, message_ends, head = (), {}, [], []
        for number, (role, parts) in enumerate(messages):
            for id, tokens, ttl in parts:
                prefix += ((role, id, tokens),)
                if ttl:
                    explicit[prefix] = ttl
            if number == leading - 1:
                head = [prefix]
            if role == "user" or (role == "tool" and roles[number + 1 : number + 2] != ["tool"]):
                message_ends.append(prefix)

        marked, looked_up = dict(explicit), set(explicit)
        if mode == "implicit" and head + message_ends:
            implicit = (head + message_ends)[-1]
            marked[implicit] = min(marked.get(implicit, "30m"), default_ttl)  # "12h" sorts first
            looked_up |= {*head, *message_ends[-1 - earlier_ends :]}
        written = [point for point in sorted(marked, key=len)[-4:] if size_of(point) >= minimum]
        long_size = max((size_of(point) for point in written if marked[point] == "12h"), default=0)
        end = size_of(written[-1]) if written else 0

        lives = {point: long_until if size_of(point) <= long_size else expires for point in {*looked_up, *written}}
        hits = [point for point in lives if size_of(point) <= end and lives[point].get(point, 0) > now]
        hit = max(hits, key=len, default=())
        read = size_of(hit)
        out.append((read, end - max(read, long_size), max(long_size - read, 0)))
        for point in {hit, *written} - {()}:
            if size_of(point) <= long_size:
                long_until[point] = now + 12 * 3600
            expires[point] = max(long_until.get(point, 0), now + 1800)
    return out


def size_of(prefix):
    return sum(tokens for _, _, tokens in prefix)


def replay_hashes(lines, minimum, rate, capacity=None, step=1, hidden=0):
    """Mooncake lines in order of time, to (read, written, 0, cause)."""
    memory, unlimited, sent, readable, pending, out = Memory(capacity), Memory(None), set(), set(), [], []
    for line in lines:
        now, ids, length = line["timestamp"] / 1000, tuple(line["hash_ids"]), line["input_length"]
        prefixes = [ids[:depth] for depth in range(1, len(ids) + 1)]
        memory.make_room(now)
        unlimited.make_room(now)
        readable.update(block for due, blocks in pending if due <= now for block in blocks)
        pending = [(due, blocks) for due, blocks in pending if due > now]
        readable &= memory.blocks.keys()

        found = [
            min(512 * sum(prefix in blocks for prefix in prefixes), length)
            for blocks in (readable, memory.blocks, unlimited.blocks, sent)
        ]
        stepped = [(n + hidden) // step * step - hidden for n in found]
        read, live, unexpired, seen = (n if n >= minimum else 0 for n in stepped)
        lost = Counter(race=live - read, evicted=unexpired - live, expired=seen - unexpired)
        lost["below_minimum"] = found[-1] if found[-1] < minimum else 0
        sent.update(prefixes)
        if length < minimum:
            out.append((0, 0, 0, "below_minimum"))
            continue
        out.append((read, length - read, 0, worst(lost)))
        for held in (memory, unlimited):
            held.touch(ids, lambda _: 512, now + 300)
        pending.append((now + (length - read) / rate, prefixes))
    return out
