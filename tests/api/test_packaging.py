"""Tests that the wheel holds every source file and runs the demo."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
FOLDERS = ("api", "scenarios", "adapters", "engine", "projections", "domain")


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_and_runs_the_demo(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for folder in FOLDERS:
        shutil.copytree(
            PROJECT / folder,
            source / folder,
            ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / file, source)
    files = [
        file.relative_to(source) for folder in FOLDERS for file in (source / folder).rglob("*.*")
    ]
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("retinue/")}
        wheel.extractall(installed)
    assert packed == {f"retinue/{file}".replace("retinue/api/", "retinue/") for file in files}
    subprocess.run(
        [sys.executable, "-m", "retinue.cli", "demo"],
        cwd=installed,
        check=True,
        capture_output=True,
    )
