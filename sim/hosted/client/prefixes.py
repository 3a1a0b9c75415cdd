"""The marked prefixes that an application can send on their own, with max_tokens 0."""

from msgspec import Struct

from sim._core import Kind, Tier
from sim.prompt.request import Prompt, Request

_OWN_TOKENS = 8  # a one-word message


class Prefix(Struct, frozen=True, gc=False):
    markers: int  # how many of its request's it has
    node: int
    tokens: int
    ttl_us: int
    is_worth_sending: bool  # sending it alone would cache it


def last_prefix(request: Request) -> Prefix:
    """Up to the last marker, of a prompt that has one."""
    assert request.prompt
    return _prefix(request, request.prompt, len(request.prompt.markers))


def head(request: Request) -> Prefix:
    """Up to the last marker in the tools and system prompt, or else the first."""
    prompt = request.prompt
    assert prompt
    system_end = prompt.tree.end_of_tier(prompt.tip, Tier.SYSTEM)
    return _prefix(request, prompt, max(sum([depth <= system_end for depth, _ in prompt.markers]), 1))


def call_tokens(prompt: Prompt, prefix: Prefix) -> int:
    """Of a call that sends it. The provider adds the hidden part of its tool prompt to even the shortest."""
    tree = prompt.tree
    system_end = tree.end_of_tier(prompt.tip, Tier.SYSTEM)
    if not tree.depth(prefix.node) <= system_end < tree.depth(prompt.tip):
        return prefix.tokens + _OWN_TOKENS
    (following,) = tree.blocks(tree.ancestor(prompt.tip, system_end + 1), system_end)
    return prefix.tokens + _OWN_TOKENS + (round(following["tokens"]) if following["kind"] == Kind.PARAMETERS else 0)


def _prefix(request: Request, prompt: Prompt, markers: int) -> Prefix:
    rules, (depth, is_long) = request.model.rules, prompt.markers[markers - 1]
    node = prompt.tree.ancestor(prompt.tip, depth)
    tokens = min(prompt.tree.end(node), prompt.tokens)
    can_send = rules.mechanism == "markers" and not request.batch  # a batch refuses max_tokens 0
    ttl = rules.longest_ttl if is_long else rules.ttl
    return Prefix(markers, node, tokens, ttl.micros, can_send and tokens >= rules.minimum_tokens)
