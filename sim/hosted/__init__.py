"""Hosted APIs: what the application sends, what the provider caches, and what it bills."""
