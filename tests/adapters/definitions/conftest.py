"""A home folder and a project in which tests write definitions and search for them."""

import pytest

from retinue.adapters.config.loader import load_config
from retinue.adapters.definitions.sources import discover
from retinue.engine.inputs.redaction import Redactor
from support.homes import Home

AGENTS = "project/.retinue/agents"


class Files(Home):
    def find(self, *flags, trusted=True, user=True, **config):
        config.setdefault("definitions", {"builtins": False})
        loaded = load_config(self.project, config, trust_project=trusted, user=user)
        return discover(loaded, flags, user=user, redact=Redactor(["hunter2"], {}))

    def one(self, content, name="helper.md", **options):
        self.write(f"{AGENTS}/{name}", content)
        found = self.find(**options)
        assert found.failed == ()
        self.warnings = "\n".join(found.warnings)
        self.dropped = [(each.kind, each.text) for each in found.dropped]
        return found.active[0]

    def failure(self, content, name="helper.md", **options):
        path = self.write(f"{AGENTS}/{name}", content)
        found = self.find(**options)
        assert (found.active, [each.path for each in found.failed]) == ((), [str(path)])
        return found.failed[0].reason

    def plugins(self, monkeypatch, module, code, *names):
        points = "".join(f"{name} = {module}:{name}\n" for name in names)
        self.write(f"site/{module}.py", code)
        self.write(f"site/{module}-1.dist-info/METADATA", f"Name: {module}\nVersion: 1\n")
        self.write(f"site/{module}-1.dist-info/entry_points.txt", f"[retinue.agents]\n{points}")
        monkeypatch.syspath_prepend(self.folder / "site")


@pytest.fixture
def at(tmp_path, monkeypatch):
    return Files(tmp_path, monkeypatch)
