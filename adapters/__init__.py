"""Adapters connect the engine to real databases, models, files and programs.

Most adapters implement a protocol from `engine/ports.py`, so read that file first. Others read
configuration and agent definitions, or import and export logs. `retinue.bootstrap.wiring` puts the
adapters and the engine together.
"""
