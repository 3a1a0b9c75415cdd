"""Replays independent caches on the workers of a Dask cluster.

Each model and workspace has a cache of its own, and a client's pings and holds stay within one.
"""

import heapq
from dataclasses import dataclass, replace

import numpy as np

from sim import _core
from sim.columns import Ints, group_rows
from sim.executor import executor
from sim.hosted.client.policies import Policies
from sim.hosted.evidence import Evidence
from sim.hosted.replay import Answers, replay
from sim.progress import Progress
from sim.scenario import Scenario
from sim.trace.trace import Trace

_MOST_PARTS = 64


@dataclass(frozen=True)
class _Job:
    trace: Trace
    scenario: Scenario
    evidence: Evidence
    policies: Policies


def replay_on_cluster(
    trace: Trace, scenario: Scenario, evidence: Evidence, policies: Policies, scheduler: str, progress: Progress
) -> Answers:
    """What `replay` gives. Caches that share a capacity are not independent, and stay here. Raises InputError."""
    parts = _parts(trace)
    if len(parts) == 1 or scenario.cache.capacity is not None:
        return replay(trace, scenario, evidence, policies, progress)
    with executor(_Job(trace, scenario, evidence, policies), scheduler, False, progress) as run:
        answered = run("Replaying", _replay_part, parts)
    outcomes, ttft_s = np.zeros(len(trace), _core.OUTCOME), np.zeros(len(trace))
    for rows, answers in zip(parts, answered, strict=True):
        outcomes[rows], ttft_s[rows] = answers.outcomes, answers.ttft_s
    return Answers(outcomes, ttft_s, np.concatenate([answers.added_calls for answers in answered]))


def _parts(trace: Trace) -> list[Ints]:
    """The requests of whole caches, in parts of about one size."""
    _, cache = group_rows(trace.tree.root(trace.requests.tip))
    sizes = np.bincount(cache)
    loads = [(0, part) for part in range(min(len(sizes), _MOST_PARTS))]
    part_of_cache = np.zeros(len(sizes), np.int32)
    for index in np.argsort(-sizes, kind="stable"):
        load, part = loads[0]
        part_of_cache[index] = part
        heapq.heapreplace(loads, (load + sizes[index], part))
    part_of_request = part_of_cache[cache]
    return [np.flatnonzero(part_of_request == part).astype(np.int32) for part in range(len(loads))]


def _replay_part(job: _Job, rows: Ints) -> Answers:
    trace = replace(job.trace, requests=job.trace.requests.take(rows))
    evidence = replace(job.evidence, columns=job.evidence.columns.take(rows))
    answers = replay(trace, job.scenario, evidence, job.policies)
    answers.added_calls["request"] = rows[answers.added_calls["request"]]
    return answers
