"""What a sample would cost if every prefix that came again were read. It ranks arrangements, and promises nothing."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

from sim.prompt.drafts import Block
from sim.prompt.drafts.draft import SYSTEM, TOOLS
from sim.prompt.edits.arrange.hashed import HashedOutline, SizedBlock
from sim.studies.structure.sample import Sample, tokens_of

_LAST = -3  # the holder of what was sent behind every marker
_AFTER_LONG_GAP = 0.5  # of a read's worth is left, after paying for a long TTL or for pings


class Placed(NamedTuple):
    holder: int
    place: int
    block: SizedBlock


def placed_blocks(outline: HashedOutline) -> Iterator[Placed]:
    """In the order of the prompt."""
    head = (SYSTEM, TOOLS) if outline.system_leads else (TOOLS, SYSTEM)
    for holder, (_, blocks) in zip([*head, *range(len(outline)), _LAST], outline.in_order(), strict=True):
        for place, block in enumerate(blocks):
            assert isinstance(block, SizedBlock)
            yield Placed(holder, place, block)


def cached_blocks(outline: HashedOutline) -> list[SizedBlock]:
    """Those that can be in a prefix."""
    blocks: list[Block] = []
    for role, own in outline.in_order()[:-1]:
        blocks += [tool for tool in own if not tool.json.get("defer_loading")] if role == "tool" else own
    return cast(list[SizedBlock], blocks)


def ideal_cost(sample: Sample) -> float:
    return sum(ideal_costs(sample))


def ideal_costs(sample: Sample) -> Iterator[float]:
    """In plain input tokens. No minimum applies, since a prefix can be lengthened."""
    last_sent: dict[int, float] = {}
    for _, now, outline, _ in sample:
        rules = outline.dialect.rules
        recently, long_ago = now - rules.ttl, now - rules.longest_ttl
        prefix, total, worth = hash(outline.cache), 0.0, 0.0
        for block in cached_blocks(outline):
            prefix = hash((prefix, block.id))
            total += block.tokens
            if (then := last_sent.get(prefix)) is not None and then > long_ago:
                worth += block.tokens if then > recently else _AFTER_LONG_GAP * block.tokens
            last_sent[prefix] = now
        yield total - worth * (1 - min(rules.read_multiplier, 0.5)) + tokens_of(outline.sent_last)


class Obstacle(NamedTuple):
    """The first block of a request that is new at its place, and the largest behind it that was sent before."""

    holder: int
    place: int
    blocks: int  # in its holder
    messages: int
    largest: int | None  # its place, if it has the same holder


def obstacles(sample: Sample) -> Counter[Obstacle]:
    """With the tokens behind each that had been sent before, somewhere."""
    prefixes, sent = set[int](), set[int]()
    found: Counter[Obstacle] = Counter()
    for sampled in sample:
        outline, first, behind = sampled.outline, None, list[Placed]()
        prefix, placed = hash(outline.cache), [at for at in placed_blocks(outline) if at.holder != _LAST]
        for at in placed:
            prefix = hash((prefix, at.block.id))
            if first and at.block.id in sent:
                behind.append(at)
            elif not first and prefix not in prefixes:
                first = at
            prefixes.add(prefix)
        sent.update(at.block.id for at in placed)
        if first and behind:
            largest = max(behind, key=lambda at: at.block.tokens)
            where = (first.holder, first.place, len(outline.blocks(first.holder)), len(outline))
            obstacle = Obstacle(*where, largest.place if largest.holder == first.holder else None)
            found[obstacle] += round(sum(at.block.tokens for at in behind))
    return found
