"""`sim apply`: the request log as it would have been sent under some settings."""
