"""Request bodies: the form of each API, and the prompt that a provider would make of it."""
