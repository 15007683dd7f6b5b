"""Builds the shell functions through which read-only commands run.

A command's words do not say all that the command does. The search path may lead to a program in
the workspace, a recursive `grep` would enter the policy files, and a repository's configuration can
make `git status` start any program. So when a call is allowed because its commands only read, each
of their programs is replaced by a function of the same name that rules these things out.
"""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path

from ...domain.values.subjects import Subject
from ..config.paths import real
from ..git_calls import git_options
from ..host.processes import environment
from ..workspace.protection import POLICY, UNSEARCHED
from ..workspace.read_only import GIT_VERBS, PROGRAMS

GIT_SETTINGS = (
    *("status.submoduleSummary=false", "log.showSignature=false", "diff.orderFile=/dev/null"),
    *("mailmap.file=/dev/null", "mailmap.blob="),
    *(f"gpg.{kind}program=/dev/null" for kind in ("", "openpgp.", "x509.", "ssh.")),
)
# These keep git from taking locks, from fetching missing objects, and from writing traces.
GIT_VARIABLES = (
    *("GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none", "NOTHING="),
    *("GIT_TRACE2=0", "GIT_TRACE2_EVENT=0", "GIT_TRACE2_PERF=0"),
)
_DIFF_OPTIONS = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--submodule=short"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
# An awk program that leaves the changes to policy files out of a patch.
_WITHOUT_POLICY_FILES = r"""
/^diff --/ {
  hidden = tolower($0) ~ /[ \/"](@NAMES@)([ \/"]|$)/
  print; if (hidden) print "[Retinue leaves out the changes to this file, because it sets policy.]"
  next
}
hidden && /^([-+ @\\]|$|index |mode |(new|old|deleted) |(dis)?similarity |rename |copy )/ { next }
{ hidden = 0; print }
"""

_GREP = """
grep() {
  local before=()
  while (($#)) && [[ $1 != -- ]]; do before+=("$1"); shift; done
  _retinue_run grep "${before[@]}" @SKIPPED@ "$@"
}
"""
_GIT = r"""
git() (
  case ${1-} in @VERBS@) verb=$1; shift ;; *) exec git "$@" ;; esac
  set -f -o pipefail
  index=() options=(@OPTIONS@)
  run() { _retinue_run @VARIABLES@ "${index[@]}" git "${options[@]}" "$@"; }
  # A filter is a program that git runs on the files of the working tree.
  while IFS= LC_ALL=C read -r -d '' key; do options+=("--config-env=$key=NOTHING"); done \
    < <(run config --null --name-only --get-regexp '^filter[.]')
  case $verb in
    branch) run branch "$@"; exit ;;
    status) run status --ignore-submodules=dirty "$@"; exit ;;
  esac
  # An object other than a commit has no path, so nothing shows whether it is a policy file.
  for word; do
    [[ $word == -- ]] && break
    [[ $word == -* ]] || for name in ${word//../ }; do
      case $(run cat-file -t "$name^{}" 2>/dev/null) in blob | tree)
        echo "$name is not a commit. Without approval, git shows only commits." >&2; exit 1
      esac
    done
  done
  if [[ $verb == diff ]]; then
    # `git diff` updates the index whenever it can lock it, so it gets a copy that is locked.
    scratch=$(_retinue_run mktemp -d) || exit
    trap '_retinue_run rm -rf "$scratch"' EXIT
    own=$(run rev-parse --git-path index) && : >"$scratch/index.lock" || exit
    [[ ! -e $own ]] || _retinue_run cp -p "$own" "$scratch/index" || exit
    index=("GIT_INDEX_FILE=$scratch/index")
    set -- --ignore-submodules=dirty "$@"
  fi
  run "$verb" @DIFF@ "$@" | _retinue_run LC_ALL=C awk @AWK@
)
"""


def search_path(workspace: Path) -> str:
    """Returns this process's search path, without the folders that lead into the workspace."""
    root = real(workspace)
    folders = environment((), "")["PATH"].split(os.pathsep)
    outside = [
        folder
        for folder in folders
        if folder.startswith("/") and not real(folder).is_relative_to(root)
    ]
    return os.pathsep.join(outside) or os.defpath


def functions(commands: Collection[Subject], workspace: Path) -> str:
    """Returns a script that defines a function for the program of each read-only command."""
    programs = {each.text.partition(" ")[0] for each in commands}
    searches = any(
        each.reads == "everything" and each.text.startswith("grep ") for each in commands
    )
    passed = " ".join(f'{name}="${name}"' for name in environment((), "") if _is_passed(name))
    path = shlex.quote(search_path(workspace))
    lines = ["unset CDPATH", f'_retinue_run() {{ /usr/bin/env -i {passed} PATH={path} "$@"; }}']
    for program in sorted(PROGRAMS.intersection(programs)):
        if program == "git":
            lines.append(_git(real(workspace)))
        elif program == "grep" and searches:
            lines.append(_grep())
        else:
            lines.append(f'{program}() {{ _retinue_run {program} "$@"; }}')
    return "\n".join(lines)


def _is_passed(name: str) -> bool:
    return name != "PATH" and name.isidentifier()


def _grep() -> str:
    """Returns a `grep` that skips what the `Grep` tool skips: binary files and policy files."""
    any_case = [re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", n) for n in sorted(UNSEARCHED)]
    # Of the options that match a file, the last one decides, so these follow the written ones.
    skipped = [f"--{option}={name}" for name in any_case for option in ("exclude", "exclude-dir")]
    return _GREP.replace("@SKIPPED@", shlex.join(["-I", *skipped]))


def _git(top: Path) -> str:
    options = ["--no-pager", *git_options(GIT_SETTINGS, top / ".git", top)]
    names = "|".join(name.replace(".", "[.]") for name in sorted(POLICY))
    parts = {
        "VERBS": " | ".join(GIT_VERBS),
        "OPTIONS": shlex.join(options),
        "VARIABLES": shlex.join(GIT_VARIABLES),
        "DIFF": shlex.join(_DIFF_OPTIONS),
        "AWK": shlex.quote(_WITHOUT_POLICY_FILES.replace("@NAMES@", names)),
    }
    return re.sub("@([A-Z]+)@", lambda match: parts[match[1]], _GIT)
