"""Runs the production engine on virtual time, and crashes it at every point."""
