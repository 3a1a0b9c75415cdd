"""What the application does: it edits its requests, holds them back, and adds calls of its own."""
