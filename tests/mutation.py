"""Runs mutation testing: counts how many small changes to `domain/` make `tests/domain` fail.

`make mutation` runs this script, which uses mutmut to make thousands of changes (mutants).
Arguments, such as `retinue.domain.ids.*`, choose the mutants to try. To see the mutants that no
test noticed, run `mutmut results` and `mutmut show NAME` in build/mutation afterwards.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import retinue

PROJECT = Path(__file__).parents[1]
WORK_FOLDER = PROJECT / "build" / "mutation"
MIN_KILLED_SHARE = 0.9
SETTINGS = """
[tool.mutmut]
source_paths = ["retinue"]
only_mutate = ["retinue/domain/*"]
also_copy = ["tests"]
pytest_add_cli_args_test_selection = [
    "tests/domain", "--ignore=tests/domain/values/test_authority.py"
]
use_git_change_detection = false
timeout_multiplier = 4.0

[tool.pytest.ini_options]
pythonpath = [".", "tests"]
addopts = "--import-mode=importlib --disable-plugin-autoload --assert=plain --tb=no"
markers = ["contract"]
"""
CACHES = ("cache", "lru_cache")


class Undecorated(ast.NodeTransformer):
    """Rewrites decorators as assignments, because mutmut skips decorated functions.

    Cache decorators are removed, because a cached result would hide a mutant. Class methods are
    left unchanged.
    """

    def visit_FunctionDef(self, function):
        names = [ast.unparse(each) for each in function.decorator_list]
        if "classmethod" in names:
            return function
        function.decorator_list = []
        kept = [name for name in reversed(names) if name.partition("(")[0] not in CACHES]
        assignments = [f"{function.name} = {name}({function.name})" for name in kept]
        return [function, *map(ast.parse, assignments)]


def prepare_work_folder():
    """Copies the package and the domain's tests to the folder in which mutmut runs.

    mutmut derives a module's name from its path, so the copy has the installed package's layout.
    """
    shutil.rmtree(WORK_FOLDER, ignore_errors=True)
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(retinue.__file__).parent, WORK_FOLDER / "retinue", ignore=ignored)
    for folder in ("domain", "support"):
        shutil.copytree(PROJECT / "tests" / folder, WORK_FOLDER / "tests" / folder, ignore=ignored)
    for file in (WORK_FOLDER / "retinue" / "domain").rglob("*.py"):
        file.write_text(ast.unparse(Undecorated().visit(ast.parse(file.read_text()))))
    (WORK_FOLDER / "pyproject.toml").write_text(SETTINGS)


def outcomes():
    """Counts the mutants by the status that mutmut gave them, such as "killed"."""
    from mutmut.stats import status_by_exit_code

    files = [json.loads(file.read_text()) for file in (WORK_FOLDER / "mutants").rglob("*.meta")]
    codes = [code for file in files for code in file["exit_code_by_key"].values()]
    return Counter(status_by_exit_code[code] for code in codes if code is not None)


def main():
    prepare_work_folder()
    command = [Path(sys.executable).with_name("mutmut"), "run", *sys.argv[1:]]
    subprocess.run(command, cwd=WORK_FOLDER, check=True)
    os.chdir(WORK_FOLDER)
    counts = outcomes()
    share = (counts["killed"] + counts["timeout"]) / counts.total()
    print(f"\n{share:.1%} of {counts.total():,} mutants were killed: {dict(counts)}")
    sys.exit(share < MIN_KILLED_SHARE)


if __name__ == "__main__":
    main()
