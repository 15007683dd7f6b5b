"""Views of the log for people and programs, such as transcripts, inboxes, approvals and teams.

Each view is computed on demand, and none is stored. Read `transcript.py` first.
"""
