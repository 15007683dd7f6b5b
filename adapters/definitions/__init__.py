"""Reads agent definitions and configuration from the files that people write."""
