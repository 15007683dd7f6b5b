"""Proving afterwards what happened: verify, request, explain and cite."""
