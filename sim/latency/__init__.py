"""How long a prefill takes."""
