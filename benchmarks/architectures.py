"""Counts the weights of each architecture that transformers has, and compares what `sim` reads from its config.

It needs torch and transformers, and no download. Those that agree belong in sim/model/architectures.toml.
"""

import json

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from sim.errors import InputError
from sim.model.config import shape_of_config


def verdict(model_type: str) -> str:
    try:
        config = transformers.AutoConfig.for_model(model_type)
        shape = shape_of_config(model_type, json.loads(config.to_json_string(use_diff=False)))
        with torch.device("meta"):
            weights = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    except InputError as error:
        return f"refused: {error}"
    except Exception as error:  # some default configs build no model
        return f"not built: {type(error).__name__}"
    ratio = min(
        shape.parameters / weights, (shape.parameters - shape.vision_weights) / weights, key=lambda x: abs(x - 1)
    )
    return "agrees" if abs(ratio - 1) < 0.01 else f"{ratio:.3f} times its weights. {' '.join(shape.doubts)}"


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        print(f"{name}: {verdict(name)}")
