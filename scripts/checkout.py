"""Where things are. ./dev sets the environment variables; an unpacked `./dev pack` has none and needs none."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IS_PACKED = (ROOT / "bin").is_dir()
BUILD = Path(os.environ.get("INGOT_BUILD", ROOT if IS_PACKED else ROOT / "build/release"))
ENV = Path(os.environ.get("INGOT_ENV", ROOT / ".deps/env")).resolve()
DEPS = ENV.parent
JOBS = int(os.environ.get("INGOT_JOBS", len(os.sched_getaffinity(0))))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def project_files(*folders: str) -> list[Path]:
    """The files that git tracks or would track, below `folders` if any are given."""
    names = output_of("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *folders)
    return sorted({ROOT / name for name in names.split("\0") if (ROOT / name).is_file()})
