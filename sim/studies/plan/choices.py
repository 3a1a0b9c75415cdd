"""What the settings leave a plan to choose from: kinds of replica, routers and host memory."""

from collections.abc import Sequence

from sim.columns import UNKNOWN
from sim.errors import InputError
from sim.fleet.pool import DoesNotFitError
from sim.fleet.serving import DEFAULT_GPU
from sim.studies.plan.candidates import Changes, Problem
from sim.units import counted

_HOST_GIB_PER_GPU = (64, 256)


def kinds_of_replica(problem: Problem, gpus: Sequence[str], max_gpus: int) -> tuple[list[Changes], list[str]]:
    """Each GPU at each tensor parallelism that holds the model, and why any GPU has none."""
    settings, profile = problem.scenario.fleet, problem.scenario.latency.profile
    if profile and len(gpus) > 1:
        raise InputError("--profile times one kind of GPU. To compare several, name their profile files in --gpu")
    if not gpus:
        gpus = [settings.gpu or profile or DEFAULT_GPU]

    kinds, notes = [], []
    for gpu in dict.fromkeys(gpus):
        default = problem.hardware({"gpu": gpu, "kv_tokens": 0})  # with a capacity set, any model fits
        if default.gpu_price is None:
            raise InputError(default.describe_price())
        if settings.tensor_parallel:
            sizes = [settings.tensor_parallel]
        else:
            sizes = [size for size in default.profile.tensor_parallel_sizes if problem.serving.shape.splits_over(size)]

        fitting, why_none = [], f"No replica of {gpu} has at most {counted(max_gpus, 'GPU')}."
        for kind in ({"gpu": gpu, "tensor_parallel": size} for size in sizes if size <= max_gpus):
            try:
                problem.hardware(kind)
            except DoesNotFitError as error:
                why_none = f"{error}."
            else:
                fitting.append(kind)
        if not fitting:
            notes.append(why_none)
        if settings.kv_tokens is not None:  # a capacity that was set is of one kind of replica
            fitting = [kind for kind in fitting if kind["tensor_parallel"] == default.tensor_parallel]
        kinds += fitting
    return kinds, notes


def deployments(problem: Problem, kind: Changes) -> list[Changes]:
    """A kind of replica with each host memory and router that is worth trying, the likeliest first."""
    return [
        kind | {"router": router} | host_memory
        for host_memory in _host_memories(problem, kind)
        for router in _routers(problem, host_memory)
    ]


def _host_memories(problem: Problem, kind: Changes) -> list[Changes]:
    settings = problem.scenario.fleet
    if settings.dram_gib is None:
        sizes_gib = [0, *(gib * kind["tensor_parallel"] for gib in _HOST_GIB_PER_GPU)]
    else:
        sizes_gib = [settings.dram_gib]
    sharings = [False, True] if settings.dram_shared is None else [settings.dram_shared]

    choices: list[Changes] = []
    for gib in sizes_gib:
        if gib:
            choices += [{"dram_gib": gib, "dram_shared": shared} for shared in sharings]
        else:
            choices.append({})
    return choices


def _routers(problem: Problem, host_memory: Changes) -> list[str]:
    if router := problem.scenario.fleet.router:
        return [router]
    has_sessions = (problem.traffic.session != UNKNOWN).any()
    with_affinity = ["cache_aware", "session"] if has_sessions else ["cache_aware"]
    if not host_memory:
        return [*with_affinity, "least_loaded", "round_robin"]
    # Private memory helps only a router that comes back to it, and a pool needs no such router.
    return ["cache_aware", "least_loaded"] if host_memory["dram_shared"] else with_affinity
