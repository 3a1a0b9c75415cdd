"""How long a request takes: profiles, the time of a batch step, and their fitting."""
