"""Builds the messages that are sent to an agent's model.

Models read this package's output, and the log stores a fingerprint of each request. If the output
changes, recorded requests no longer match their fingerprints. Read `fold.py` first.
"""
