"""Imports every CLI command in the fork server, so that the processes of `Cli` start quickly."""

import retinue._public  # noqa: F401
from retinue.cli import application

application()
