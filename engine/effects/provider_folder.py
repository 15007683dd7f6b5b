"""The folder in which an outside provider works, if its configuration gives it a `cwd`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...domain.presets.providers import ProviderFailure
from ...domain.values.permission_rules import READERS, WRITERS
from ..commit.pending_effects import ProviderRunSpec
from ..ports import Host


class ProviderFolder:
    """Where one run of a provider works, and which files it may ask for.

    In a `cwd` inside the child's workspace, the provider may ask for any file of the workspace. In
    a `cwd` elsewhere, it may ask only for the files of that folder. `confinement` says which.
    """

    def __init__(self, run: ProviderRunSpec, host: Host) -> None:
        self._spec, self.confinement = run.spec, run.location.confinement(host)
        self.path = workspace = self.confinement.workspace
        self._objection: str | None = None
        self._is_moved = False
        if run.spec.cwd is None or workspace is None:
            return
        preset = run.location.preset
        shared = Path(preset.workspace or workspace)
        folder = Path(os.path.normpath(shared / run.spec.cwd))
        if folder.is_relative_to(shared):
            # A folder of the tree's workspace means the same folder of the child's worktree. The
            # host objects to a folder that is protected, and to a link that leads outside.
            folder = workspace / folder.relative_to(shared)
            self._objection = host.objection("Read", {"file_path": str(folder)}, self.confinement)
        elif preset.branch or workspace != shared:
            bound = "this branch's workspace" if preset.branch else "this child's worktree"
            self._objection = f"{folder} is outside {bound}. Use a relative cwd that stays inside."
        else:
            self.confinement = replace(self.confinement, workspace=folder)
        self.path, self._is_moved = folder, folder != workspace

    def check(self) -> None:
        """Raises `ProviderFailure` if the provider may not be started in its folder."""
        if self._objection:
            raise ProviderFailure(
                f"provider {self._spec.name} was not started in its cwd: {self._objection}"
            )

    def located(self, tool: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """A call's arguments, with the path that the provider means written in full.

        Rules and approvers would otherwise read a relative path as relative to the workspace.
        """
        if not self._is_moved or self.path is None or tool not in (*READERS, *WRITERS, "Bash"):
            return arguments
        key = {"Bash": "cwd", "Glob": "path", "Grep": "path"}.get(tool, "file_path")
        given = arguments.get(key, None if key == "file_path" else ".")
        return {**arguments, key: str(self.path / given)} if isinstance(given, str) else arguments
