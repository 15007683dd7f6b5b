"""Runs other versions of Retinue in separate processes, with the installed dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import retinue
from support.docs import PROJECT
from support.script import PATIENCE


class Release(NamedTuple):
    """A released commit, with the versions of its store format, decision rules and projections."""

    commit: str
    format: int
    rules: int
    projections: str


RELEASES = [
    Release(
        "d3c46d5d48f4eba49ece126fff9ca8c5efaf8b9d",
        format=1,
        rules=1,
        projections="1-367f7a0b0a41ed404460",
    )
]


def git(*arguments):
    return subprocess.run(["git", "-C", PROJECT, *arguments], capture_output=True, text=True)


class Version:
    """A copy of the `retinue` package in a folder, which is run in place of the installed one."""

    def __init__(self, folder):
        self.folder = folder
        where = self.python("-c", "import retinue; print(retinue.__file__)").stdout
        assert Path(where.strip()).is_relative_to(folder)

    @classmethod
    def built_from(cls, commit, folder):
        """Installs the package from a git commit into the folder."""
        source, archive = folder / "source", folder / "source.tar"
        git("archive", "--output", archive, commit).check_returncode()
        shutil.unpack_archive(archive, source)
        options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
        install = [sys.executable, "-m", "pip", "install", *options, "--target", folder / "package"]
        subprocess.run([*install, source], check=True, capture_output=True)
        return cls(folder / "package")

    @classmethod
    def changed(cls, folder, replacements):
        """Copies the current package, and replaces texts in each module except old_versions.py."""
        package = shutil.copytree(Path(retinue.__file__).parent, folder / "retinue")
        files = [file for file in package.rglob("*.py") if file.name != "old_versions.py"]
        for old, new in replacements.items():
            holders = [file for file in files if old in file.read_text()]
            assert holders, f"the source no longer holds {old!r}"
            for file in holders:
                file.write_text(file.read_text().replace(old, new))
        return cls(folder)

    def command(self, *arguments):
        """Returns the `subprocess` arguments that run Python with this version."""
        path = os.pathsep.join(map(str, (self.folder, PROJECT / "tests")))
        return {"args": [sys.executable, *arguments], "env": os.environ | {"PYTHONPATH": path}}

    def python(self, *arguments, status=0):
        options = {"capture_output": True, "text": True, "timeout": 3 * PATIENCE}
        done = subprocess.run(**self.command(*arguments), cwd=PROJECT, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def cli(self, *arguments, status=0):
        return self.python("-m", "retinue.cli", *arguments, status=status)
