"""Short ways to describe a fleet and its traffic."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from hypothesis import strategies as st
from strategies import GAPS, prompts
from support import run

from sim.fleet import pool
from sim.fleet.memory import KvGroup

# A token prefills in 1 ms, and a step of n decodes takes 10 + n ms.
PLAIN = ["latency.prefill_tokens_per_s=1000", "latency.output_tokens_per_s=100"]
ENGINES = st.sampled_from(["vllm", "sglang"])
TOKEN_BYTES = 2**17


def on_fleet(lines, rules="vllm", timed=PLAIN, **fleet):
    """A double underscore in a key is a dot."""
    return run(lines, *timed, *(f"fleet.{key.replace('__', '.')}={value}" for key, value in fleet.items()), rules=rules)


def reads(result):
    return result.columns["cache_read_input_tokens"].tolist()


def hashed(time, ids, page=64, output=1, short=0, **fields):
    line = {"time": time, "block_tokens": page, "hash_ids": ids, "prompt_tokens": page * len(ids) - short}
    return line | {"output_tokens": output} | fields


def layers(kind, tokens=1, span=0):
    """Layers of which a token, or a state, takes as much memory as `tokens` tokens of the usual full ones."""
    size = tokens * TOKEN_BYTES
    if kind == "state":
        return KvGroup(kind=kind, layers=1, state_bytes=size, rank_state_bytes=size)
    return KvGroup(kind=kind, layers=1, token_bytes=size, rank_token_bytes=size, span_tokens=span)


@contextmanager
def model_with(*groups):
    """Gives every model these KV groups."""
    replica_memory = pool.replica_memory
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "replica_memory", lambda *a, **k: replace(replica_memory(*a, **k), groups=list(groups)))
        yield


@st.composite
def busy_traces(draw, sessions=(None,)):
    """In pages of 8 tokens."""
    lines, earlier, time = [], [], 0
    for _ in range(draw(st.integers(1, 16))):
        time += draw(GAPS) % 301
        earlier.append(ids := draw(prompts(earlier, st.integers(0, 2))))
        output, short = draw(st.sampled_from([1, 2, 9, 30])), draw(st.sampled_from([0, 0, 3]))
        lines.append(hashed(time / 1000, ids, 8, output, short, session=draw(st.sampled_from(sessions))))
    return lines
