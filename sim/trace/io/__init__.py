"""From files to records and table rows, whatever format they then turn out to be in."""
