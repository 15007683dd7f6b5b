"""Lets an agent read the folders of its own skills, which the workspace's limits would refuse."""

import os
from pathlib import Path

from ...domain.errors import InvalidInput, MissingDependency, NotAllowed
from ...engine.ports import Confinement
from ..config.paths import real
from .file_access import Workspace


def readable_place(
    workspace: Path | None, confinement: Confinement, name: str
) -> tuple[Workspace, str | Path]:
    """Returns the folder through which a file may be read, and the path to open there.

    That folder is the workspace, unless the workspace refuses the file and a skill holds it.
    """
    try:
        place = Workspace(workspace, confinement)
        place.locate(name)
    except (MissingDependency, NotAllowed):
        path = real(workspace or "/") / name
        for folder in confinement.skills:
            if Path(os.path.normpath(path)).is_relative_to(folder):
                return _in_skill(folder, path, workspace, confinement), path
        raise
    return place, name


def _in_skill(
    folder: Path, path: Path, workspace: Path | None, confinement: Confinement
) -> Workspace:
    """Returns a skill's folder, after checking that `path` may be read through that folder."""
    if real(folder) != folder:
        raise NotAllowed(f"The skill's folder {folder} has been replaced by a link.")
    skill = Workspace(folder, confinement, "the skill's folder")
    target = skill.locate(path)
    # A relative rule such as `Read(.env)` matches nothing outside the workspace when a call is
    # judged. So such rules are applied here, with the skill's folder in the workspace's place.
    if not (workspace and target.is_relative_to(real(workspace))) and any(
        confinement.conceals(each.relative_to(folder))
        for each in (target, Path(os.path.normpath(path)))
    ):
        raise NotAllowed(f"{path} is not shown, because a rule restricts reading such a file.")
    if target.is_dir():
        raise InvalidInput(f"{path} is a folder. Read the files that the skill names.")
    return skill
