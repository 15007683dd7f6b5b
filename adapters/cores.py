"""Counts the cores that this process may use."""

import os

import psutil


def usable_cores() -> int:
    """The number of cores that this process may use. macOS does not say."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
