"""Small traces in which prefixes collide often and gaps fall on either side of each TTL."""

from hypothesis import strategies as st
from support import SONNET

SIZES = {"a": 600, "b": 700, "c": 1100, "d": 30, "e": 2000}
GAPS = st.sampled_from([0, 0, 1, 2, 5, 30, 150, 299, 300, 301, 1000, 3599, 3600])


@st.composite
def prompts(draw, earlier, ids):
    """Mostly some earlier prompt, cut short or continued."""
    base = draw(st.sampled_from([[], *earlier, *earlier[-1:] * 3]))
    kept = draw(st.sampled_from([len(base)] * 3 + list(range(len(base)))))
    return (base[:kept] + draw(st.lists(ids, min_size=kept == 0, max_size=3)))[:9]


@st.composite
def native_traces(draw):
    lines, earlier, time = [], [], 0
    for _ in range(draw(st.integers(1, 14))):
        time += draw(GAPS)
        earlier.append(ids := draw(prompts(earlier, st.sampled_from(sorted(SIZES)))))
        blocks = [{"id": id, "tokens": SIZES[id]} for id in ids]
        marked = sorted(draw(st.sets(st.sampled_from([*range(len(ids)), len(ids) - 1, len(ids) - 1]), max_size=5)))
        long = draw(st.sampled_from([(), (), (), (0,), (0, 1, 2, 3), (1,)]))
        for number, index in enumerate(marked):
            blocks[index]["cache"] = "1h" if number in long else "5m"
        extras = draw(st.sampled_from([{}, {}, {"session": "s"}, {"session": "s"}, {"session": "t"}, {"scope": "w"}]))
        lines.append({"time": time, "model": SONNET, "output_tokens": 10, "blocks": blocks} | extras)
    return lines


@st.composite
def long_traces(draw):
    """The same after a head of many blocks, so that a converted line extends an earlier one."""
    head = [{"id": f"h{n}", "tokens": 150, "tier": "system"} for n in range(9)]
    marked = draw(st.sampled_from([head, [*head[:-1], head[-1] | {"cache": "1h"}]]))
    return [line | {"blocks": marked + line["blocks"]} for line in draw(native_traces())]


@st.composite
def breakpoint_calls(draw):
    """As `naive_cache.replay_breakpoints` takes them."""
    calls, earlier, time = [], [], 0
    message = st.sampled_from(
        ["developer a", "developer ad", "user b", "user c", "user cd", "user d", "assistant d", "tool a", "tool d"]
    )
    for _ in range(draw(st.integers(1, 10))):
        time += draw(st.sampled_from([60, 60, 60, 1799, 1800, 41_400, 43_199, 43_200]))
        earlier.append(drawn := draw(prompts(earlier, message)))
        ttls = st.sampled_from(draw(st.sampled_from([[None], [None, None, "30m", "12h"], ["30m"]])))
        messages = [
            (role, [(id, SIZES[id], draw(ttls) if role in ("user", "developer") else None) for id in ids])
            for role, ids in map(str.split, drawn)
        ]
        mode = draw(st.sampled_from(["implicit", "implicit", "explicit"]))
        calls.append((time, mode, draw(st.sampled_from(["30m", "30m", "12h"])), messages))
    return calls


@st.composite
def hash_traces(draw):
    lines, earlier, time = [], [], 0
    for _ in range(draw(st.integers(1, 20))):
        time += draw(GAPS) // 2
        earlier.append(ids := draw(prompts(earlier, st.integers(0, 3))))
        length = 512 * len(ids) - draw(st.sampled_from([0, 1, 200]))
        lines.append({"timestamp": time * 1000, "input_length": length, "output_length": 5, "hash_ids": ids})
    return lines


@st.composite
def policies(draw):
    """Settings for `--set`."""
    choices = {
        "ttl": ["5m", "1h"],
        "long_markers": [1, 2],
        "markers": ["none", "last", "1", "1,last", "2,-2,last", "last,1"],
        "keep_alive": ["5m", "2h"],
        "ping": ["head"],
        "hold_bursts": ["true"],
        "prewarm": ["true"],
    }
    drawn = {key: draw(st.sampled_from([None, None, *values])) for key, values in choices.items()}
    return [f"client.{key}={value}" for key, value in drawn.items() if value]
