import csv

import numpy as np
import pytest
from support import DATA, native, needs_data, run

from sim.latency.first_token import hosted_curve
from sim.latency.profile import hosted_profiles


def ttfts(model, tokens, *settings):
    lines = [native(time, ("S", tokens, "5m"), (time, 20), output_tokens=100, model=model) for time in (0, 100)]
    return run(lines, *settings).simulation


def table(name):
    return list(csv.DictReader((DATA / "latency" / name).read_text().splitlines()))


@pytest.mark.parametrize(("tokens", "published"), [(100_000, [11.5, 2.4]), (10_000, [1.6, 1.1])])
def test_claude_3_is_near_the_launch_figures(tokens, published):
    assert ttfts("claude-3-5-sonnet-20241022", tokens).ttft_s == pytest.approx(published, rel=0.25)


def test_later_models_are_much_faster():
    assert ttfts("claude-sonnet-4-6", 100_000).ttft_s[0] == pytest.approx(1.78, abs=0.01)
    assert ttfts("claude-opus-5", 100_000).ttft_s[0] == pytest.approx(3.78, abs=0.01)


def test_the_plain_model():
    settings = ["latency.prefill_tokens_per_s=2k", "latency.overhead_s=0.5", "latency.output_tokens_per_s=25"]
    replay = ttfts("claude-sonnet-4-6", 12_000, *settings)
    assert replay.ttft_s == pytest.approx([6.51, 0.51])
    assert replay.total_s() == pytest.approx([10.51, 4.51])


@needs_data
def test_profiles_equal_epochs_fits():
    for row in table("hosted_api_epoch_fits.csv"):
        profile = hosted_profiles()[row["model"].lower().replace(" ", "-")]
        alpha, beta, gamma = (float(row[key]) for key in ("alpha_s", "beta_s_per_mtok", "gamma_s_per_mtok2"))
        assert hosted_curve(profile).seconds(500_000, 0) == pytest.approx(alpha + beta / 2 + gamma / 4)


@needs_data
def test_the_read_time_is_the_best_fit_to_the_cached_samples():
    profile = hosted_profiles()["gpt-5.6-sol"]
    rows = [row for row in table("hosted_api_epoch_cached.csv") if row["cached_tokens"] != "0"]
    read, new, seconds = (
        np.array([float(row[key]) for row in rows]) for key in ("cached_tokens", "new_tokens", "ttft_s")
    )
    errors = [
        np.abs(hosted_curve(profile).seconds(read + new, read) + more * read / 1e6 - seconds).mean()
        for more in (-0.2, 0, 0.2)
    ]
    assert np.argmin(errors) == 1
