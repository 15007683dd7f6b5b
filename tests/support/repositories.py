"""Creates real git repositories, and finds the processes that work in them."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil


def sh(folder, script):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def make_repository(folder):
    """Creates a repository with one commit, which adds notes.txt."""
    folder.mkdir(exist_ok=True)
    (folder / "notes.txt").write_text("first\n")
    sh(
        folder,
        "git init -q -b main; git config user.name Test; git config user.email t@example.invalid;"
        "git add .; git commit -qm first",
    )
    return folder.resolve()


def working_in(folder):
    """Returns the command lines of the programs that an engine started in or below the folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder) and "RETINUE_LAUNCH" in process.environ():
                found.append(process.cmdline())
    return found
