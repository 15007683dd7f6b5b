"""What the fork server imports once, so that the processes of `Cli` start quickly."""

import gc
from importlib import import_module

from retinue.cli import application

MODULES = (
    "retinue._public",
    "retinue.adapters.models.hosted",
    "retinue.adapters.store.postgres",
    "pydantic_ai.models.anthropic",
    "pydantic_ai.models.openai",
    "openai.resources",
    "anthropic.resources",
    "anyio._backends._asyncio",
    "pytest",  # Each process imports the main module again, which is pytest's script.
    "support.cli",
    "support.stores",
)

for name in MODULES:
    import_module(name)
application()
# Without this, a garbage collection in a forked process would scan and copy all these modules.
gc.freeze()
