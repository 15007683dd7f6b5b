"""Sets up providers to use one scripted model, for an engine in this process or in another."""

import json
import os
from importlib import import_module

import retinue
from support.model_server import MODELS

OWN = ("spawn", "fork")


def rig(kind):
    """Returns the module in `support.rigs` that sets up this kind of provider."""
    return import_module(f"support.rigs.{'own' if kind in OWN else kind.replace('-', '_')}")


class Providers:
    """The configuration and the environment variables for several providers.

    Each outside provider is named after its kind.
    """

    def __init__(self, kinds, server, home, monkeypatch):
        self.tables, self.env = {}, {}
        for kind in ("spawn", *kinds):
            table, env = rig(kind).set_up(home, server)
            self.tables |= {kind: table} if table else {}
            self.env |= env
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        self.env["HOME"] = os.environ["HOME"]

    def open(self, store, workspace, **options):
        options = {"model": MODELS["chat"], "tools": ["Write", "Bash"]} | options
        return retinue.open(
            store, workspace=workspace, config={"providers": self.tables}, **options
        )

    def write_config(self, path):
        path.write_text(
            "".join(
                f"[providers.{name}]\n"
                + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
                for name, table in self.tables.items()
            )
        )
        return path
