"""The model and engine that every candidate fleet runs."""

from dataclasses import dataclass

from sim.latency.profile import DeviceProfile, load_profile
from sim.model.config import DEFAULT_SHAPE, find_shape, shape_of
from sim.model.shape import Shape
from sim.rules import Engine
from sim.scenario import Scenario
from sim.trace.trace import Trace

DEFAULT_GPU = "h100"


@dataclass(frozen=True)
class Serving:
    shape: Shape
    engine: Engine
    assumptions: list[str]

    @classmethod
    def of(cls, trace: Trace, scenario: Scenario) -> "Serving":
        models = list(trace.models_in_use().values())
        engine, named = models[0].rules.engine, scenario.latency.model or scenario.model
        assert engine
        logged = {model.listed_as for model in models}
        shape = shape_of(named) if named else find_shape(min(logged)) if len(logged) == 1 else None
        assumptions = []
        if not shape:
            profile = load_profile(scenario.latency.profile or DEFAULT_GPU)
            shape = (profile.model if isinstance(profile, DeviceProfile) else None) or shape_of(DEFAULT_SHAPE)
            assumptions.append(f"The fleet is taken to serve {shape.name} (choose with --model).")
        if len(logged) > 1:
            assumptions.append(f"The log's {len(logged)} models share the fleet, but not each other's prefixes.")
        return cls(shape, engine, assumptions)
