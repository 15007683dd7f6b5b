"""Readers of other harnesses' logs."""
