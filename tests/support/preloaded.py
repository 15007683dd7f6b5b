"""Imports every command, for the processes that `Cli` forks."""

import retinue._public  # noqa: F401
from retinue.cli import application

application()
