"""The routers of llm-d, SGLang's gateway and Dynamo, against naive statements of them and on worked cases."""

import random
from types import SimpleNamespace

import naive_routers as naive
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from support import native, trace_file
from test_routers import chosen

import sim
from sim import _core
from sim.fleet.routers import ROUTERS, dynamo, llm_d, sglang_gateway
from sim.fleet.routers.router import Replicas, defaults
from sim.fleet.traffic import Traffic

ID_TOKENS = 32
# Small enough for a short trace to cross every threshold.
LLM_D = structs.replace(
    defaults("llm_d", llm_d.Defaults),
    most_matched_tokens=384,
    prefill_tokens_per_s=10,
    most_load_tokens=700,
    metrics_interval_s=0.5,
)
GATEWAY = structs.replace(
    defaults("sglang_gateway", sglang_gateway.Defaults),
    balance_abs_threshold=2,
    eviction_interval_s=2,
    max_tree_characters=1800,
)
DYNAMO = defaults("dynamo", dynamo.Defaults)
NAIVE = {
    "llm_d": lambda fleet: naive.Affinity(fleet, LLM_D, naive.ApproximateIndex(fleet, LLM_D, fleet.gpu_tokens)),
    "llm_d_precise": lambda fleet: naive.Affinity(fleet, LLM_D, naive.PreciseIndex(fleet, LLM_D)),
    "llm_d_weighted": lambda fleet: naive.Weighted(fleet, LLM_D, LLM_D.chart_weights),
    "llm_d_tiered": lambda fleet: naive.Weighted(fleet, LLM_D, LLM_D.tiered_weights),
    "sglang_gateway": lambda fleet: naive.Gateway(fleet, GATEWAY),
    "dynamo": lambda fleet: naive.Dynamo(fleet, DYNAMO),
}


def branching_requests(draw):
    """Each prompt keeps some of an earlier one, and goes on with ids that may be another's too."""
    requests, time_s = [], 0
    for _ in range(40):
        earlier = draw.choice(requests).ids if requests else []
        kept = draw.choice([earlier, earlier, earlier[: draw.randint(0, len(earlier))], []])
        ids = (kept + [draw.randint(0, 2) for _ in range(draw.choice([0, 1, 2, 7]))])[:16] or [0]
        requests.append(naive.Request(time_s, len(ids) * ID_TOKENS, ids, ID_TOKENS))
        time_s += draw.choice([0, 0, 0.25, 1])
    return requests


def traffic_of(requests):
    lines = [
        {"time": request.time_s, "block_tokens": ID_TOKENS, "hash_ids": request.ids, "prompt_tokens": request.tokens}
        | {"output_tokens": 70}
        for request in requests
    ]
    scenario = sim.Scenario.load(rules="vllm")
    with trace_file(lines) as path:
        return Traffic.of(sim.read_trace(path, scenario), scenario)


class ArbitraryFleet:
    """Reports states that are drawn at random, and answers requests in any order."""

    def __init__(self, draw, requests, replicas):
        self.draw, self.requests, self.replicas = draw, requests, replicas

    def prepare(self, request):
        def drawn(*values):
            return [self.draw.choice(values) for _ in range(self.replicas)]

        third = request.tokens // 3 // 10 * 10
        hits = {f"{tier}_hit_tokens": drawn(0, 0, third) for tier in ("host", "ssd")}
        hits["gpu_hit_tokens"] = [
            self.draw.choice([0, third, request.tokens - host - ssd]) for host, ssd in zip(*hits.values(), strict=True)
        ]
        self.states = SimpleNamespace(
            **hits, loads=drawn(3, 4, 4, 5, 5, 6, 7), waiting=drawn(0, 0, 0, 1, 3), in_use_tokens=drawn(0, 0, 64, 192)
        )

    def loads(self):
        return self.states.loads

    def replica_states(self, request, now_ns):
        return self.states

    def take_responses(self):
        return self.responses

    def respond(self, sent):
        started, ended = self.responses = [], []
        for index, request in enumerate(self.requests[:sent]):
            if not request.started and self.draw.random() < 0.2:
                request.started = True
                started.append(index)
            if request.started and not request.ended and self.draw.random() < 0.2:
                request.ended = True
                ended.append(index)


@settings(max_examples=settings().max_examples // 2)  # each is 240 choices
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([1, 2, 4]),
    gpu_tokens=st.sampled_from([256, 640, 6400]),
    host_tokens=st.sampled_from([0, 1280]),
    engine_page_tokens=st.sampled_from([16, 64, 128]),
)
def test_each_router_chooses_as_its_naive_statement_does(seed, count, gpu_tokens, host_tokens, engine_page_tokens):
    traffic = traffic_of(branching_requests(random.Random(seed)))
    sizes = {"gpu_tokens": gpu_tokens, "host_tokens": host_tokens, "engine_page_tokens": engine_page_tokens}
    with pytest.MonkeyPatch.context() as patch:
        for module, config in ((llm_d, LLM_D), (sglang_gateway, GATEWAY), (dynamo, DYNAMO)):
            patch.setattr(module, "defaults", lambda table, kind, config=config: config)
        for name, make_naive in NAIVE.items():
            draw = random.Random(seed)
            requests = branching_requests(draw)
            fleet = ArbitraryFleet(draw, requests, count)
            replicas = Replicas(fleet=fleet, count=count, **sizes)
            router, model = ROUTERS[name](replicas, traffic), make_naive(replicas)
            for index, request in enumerate(requests):
                fleet.respond(index)
                fleet.prepare(request)
                request.replica = router(index, round(request.time_s * 1e9))
                assert request.replica in model.best(request, fleet.states), (name, index)
                model.sent(request)


@pytest.mark.parametrize("router", NAIVE)
def test_a_prompt_returns_to_the_replica_that_has_it(router):
    lines = [native(0, (name, 1280), output_tokens=100) for name in "abcd"]
    lines += [native(100 + 10 * n, (name, 1280), (n, 64)) for n, name in enumerate("dbca")]
    a, b, c, d, *again = chosen(lines, router, replicas=4)
    assert again == [d, b, c, a]
    assert len({a, b, c, d}) > 1


@pytest.mark.parametrize(
    ("router", "follows"),
    [("llm_d", True), ("llm_d_precise", True), ("sglang_gateway", True), ("dynamo", False)],
)
def test_only_dynamo_splits_twins_that_arrive_together(router, follows):
    """No event has told it of the first one's blocks, and the first one's prefill counts against that replica."""
    lines = [native(0, ("head", 1280), (n, 64)) for n in range(2)]
    first, second = chosen(lines, router)
    assert (first == second) == follows


@pytest.mark.parametrize(("own_tokens", "follows"), [(256, True), (384, False)])
def test_llm_d_waits_behind_a_prefill_only_for_four_fifths_of_a_prompt(own_tokens, follows):
    head = ("head", 1280)
    lines = [native(0, head), native(10, head, ("long", 6400)), native(10, head, ("own", own_tokens))]
    first, second, third = chosen(lines, "llm_d")
    assert first == second
    assert (third == first) == follows


def test_the_gateway_keeps_a_shared_head_on_one_replica_until_it_is_65_requests_ahead():
    lines = [native(0, ("head", 128), (n, 64)) for n in range(67)]
    first, *later = chosen(lines, "sglang_gateway")
    assert later == [first] * 64 + [1 - first, first]


def test_the_indexes_refuse_what_is_not_theirs():
    traffic = traffic_of(branching_requests(random.Random(0)))
    prompts = _core.PromptBlocks(traffic.paths, traffic.prompt_tokens // ID_TOKENS, 1)
    sent, active = _core.SentBlocks(prompts, 2, forgets_heads_first=True), _core.ActiveBlocks(prompts, 2)
    with pytest.raises(ValueError, match="no such request"):
        sent.matches(len(traffic))
    with pytest.raises(ValueError, match="no such replica"):
        sent.add(0, 2)
    with pytest.raises(ValueError, match="not been added"):
        active.remove(0)
