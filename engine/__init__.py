"""Commits commands in groups, performs the effects they call for, and recovers runs."""
