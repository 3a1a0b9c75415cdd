"""One module per command, each with a function `page` from its result to a Page."""
