"""One module per command, each with a function `charts` from its result to a list of Charts."""
