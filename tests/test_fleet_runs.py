"""Published runs of llm-d, which no profile is fitted to. docs/fleet-runs.md has all the scores."""

from itertools import islice

import llm_d_runs
import numpy as np
from support import needs_data


def median_error(score, figure):
    return np.median(abs(score.errors(figure)))


@needs_data
def test_vllm_behind_a_service_and_behind_the_precise_router(tmp_path):
    at_random, precise = islice(llm_d_runs.routing(tmp_path), 2)
    assert median_error(at_random, "out_tok_s") < 0.1
    assert median_error(at_random, "ttft_p90_s") < 0.15
    assert median_error(precise, "ttft_p50_s") < 0.15


@needs_data
def test_host_memory_gains_what_it_did_under_vllm(tmp_path):
    for score in islice(llm_d_runs.offload(tmp_path), 2):
        assert median_error(score, "mean_ttft_s") < 0.35
        assert median_error(score, "mean_e2e_s") < 0.2
