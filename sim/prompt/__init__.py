"""What a request sends: its blocks and markers, the bodies of each API, and edits to either."""
