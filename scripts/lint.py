"""Checks the format of all code, and runs clang-tidy, ruff and mypy."""

import argparse
import subprocess
import sys
from pathlib import Path

from checkout import ROOT, project_files
from tidy import tidy

CXX_SUFFIXES = {".cpp", ".h", ".cu", ".cuh"}
PYTHON_SUFFIXES = {".py", ".pyi"}


def passes(command: list[str], files: list[Path]) -> bool:
    names = [path.relative_to(ROOT) for path in files]
    return not files or subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's safe fixes")
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    args = parser.parse_args()
    for path in args.paths:
        if not path.exists():
            parser.error(f"there is no '{path}'")

    files = project_files(*(str(path.resolve()) for path in args.paths))
    cxx = [path for path in files if path.suffix in CXX_SUFFIXES]
    sources = [path for path in cxx if path.suffix == ".cpp"]
    python = [path for path in files if path.suffix in PYTHON_SUFFIXES]
    typed = [path for path in python if not path.is_relative_to(ROOT / "tests")]
    ruff = [sys.executable, "-m", "ruff", "--quiet"]
    results = {
        "clang-format": passes(["clang-format", *(["-i"] if args.fix else ["--dry-run", "--Werror"])], cxx),
        "ruff format": passes([*ruff, "format", *([] if args.fix else ["--diff"])], python),
        "ruff check": passes([*ruff, "check", *(["--fix"] if args.fix else [])], python),
        "mypy": passes([sys.executable, "-m", "mypy", "--no-error-summary"], typed),
        "clang-tidy": not sources or tidy(sources),
    }
    failed = [tool for tool, passed in results.items() if not passed]
    if failed:
        sys.exit(f"lint: {', '.join(failed)} found problems")
    print(f"lint: {len(cxx) + len(python)} files are clean")


if __name__ == "__main__":
    main()
