"""Reads agent definitions from the files that people write."""
