"""Runs the command line for `python -m retinue.cli`."""

from . import main

main()
