import json
from collections import Counter

import pytest
from support import ROOT

import sim

EXAMPLES = sorted((ROOT / "traces").glob("*.toml"))
ROUTE = "[routes.r]\ninput_tokens = 10\noutput_tokens = 5\n"


@pytest.fixture
def synth(tmp_path):
    def lines(workload, seed=None):
        (tmp_path / "w.toml").write_text(workload)
        return [json.loads(line) for line in sim.synthesize(tmp_path / "w.toml", seed)]

    return lines


def example(name, *settings):
    return sim.run(ROOT / "traces" / f"{name}.jsonl", sim.Scenario.load(set=settings)).summary


@pytest.mark.parametrize("workload", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_is_what_its_workload_makes(workload):
    assert b"".join(sim.synthesize(workload)) == workload.with_suffix(".jsonl").read_bytes()


def test_each_example_shows_its_lesson():
    assert example("support-bot").hit_rate > 0.9
    assert example("coding-agent").hit_rate > 0.9
    assert example("cron-job").saving < 0 < example("cron-job", "client.ttl=1h").saving
    assert example("batch-eval").causes["race"].requests > 200
    assert example("clock-in-prompt").hit_rate < 0.1


def test_stages_set_the_rate_and_lines_come_in_order(synth):
    stages = 'stages = [{rate = 2, duration = "10s"}, {rate = 0, duration = 10}, {rate = 50, duration = 10}]\n'
    assert Counter(line["time"] // 10 for line in synth(ROUTE + stages + 'arrivals = "even"')) == {0: 20, 2: 500}
    lines = synth(ROUTE + stages + "turns = [1, 3]\nthink = [0, 20]\nburst = 2\nburst_spread = 5")
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert len({line["session"] for line in lines}) == pytest.approx(1040, rel=0.15)


def test_the_seed_decides_the_draws(synth):
    workload = ROUTE + "count = 20\nturns = [1, 5]"
    assert synth(workload, 1) == synth(workload, 1) != synth(workload, 2)


def test_variants_and_drift(synth):
    prefixes = '[prefixes.a]\ntokens = 9\nvariants = 3\n[prefixes.b]\ntokens = 9\nchanges_every = "1m"\n'
    lines = synth(prefixes + ROUTE + 'prefixes = ["a", "b"]\ncount = 100\nevery = "3s"')
    assert [len({line["blocks"][n]["id"] for line in lines}) for n in range(3)] == [3, 5, 100]


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (ROUTE + "turn = 3", r"routes\.r\.turn: is not a known field"),
        (ROUTE + 'think = "soon"', r"routes\.r\.think: expected a duration"),
        (ROUTE + "turns = [3, 1]", "low is more than high"),
        (ROUTE + 'prefixes = ["x"]', "there is no prefix 'x'"),
        (ROUTE + 'stages = [{rate = 1e6, duration = "1h"}]', "at most 10,000,000 requests"),
        ("[routes", "line 1|end of document"),
    ],
)
def test_mistakes_are_named(synth, workload, message):
    with pytest.raises(sim.InputError, match=rf"w\.toml: .*({message})"):
        synth(workload)
