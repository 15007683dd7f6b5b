"""Records which projects the user trusts.

Each trusted project has its own marker file in the user's configuration folder, so processes that
record different projects never write to the same file.
"""

import os
from hashlib import sha256
from pathlib import Path

from ...domain.errors import InvalidInput, NotFound
from .paths import real, user_folder

HOW_TO_TRUST = "pass --trust-project, or run `retinue trust`"


def remember_trust(project: Path, trusted: bool = True) -> None:
    """Records that the user trusts `project`, or removes that record if `trusted` is false."""
    record = _record(project)
    try:
        if not trusted:
            record.unlink(missing_ok=True)
        elif project.is_dir():
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            record.write_bytes(os.fsencode(real(project)) + b"\n")
        else:
            raise NotFound(f"{project} is not a folder")
    except OSError as error:
        raise InvalidInput(f"{record}: {error.strerror}") from None


def is_trusted(project: Path) -> bool:
    return os.access(_record(project), os.F_OK)


def _record(project: Path) -> Path:
    """Returns the path of the project's marker file, which is named by a hash of its real path."""
    return user_folder() / "trusted" / sha256(os.fsencode(real(project))).hexdigest()
