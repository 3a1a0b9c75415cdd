"""An open model's shape: its layers, weights and KV cache."""
