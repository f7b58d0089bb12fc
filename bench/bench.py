"""Ingot's benchmarks: `./dev bench [SUITE] [OPTIONS]`, where `./dev bench SUITE --help` describes one suite.

A suite is a module in suites/. The first line of its docstring describes it, and it has two functions:

    def add_arguments(parser: argparse.ArgumentParser) -> None     its own options, beside those of harness.py
    def run(args: argparse.Namespace, bench: Bench) -> bool        measures, prints tables, and says if all went well
"""

import argparse
import ast
import importlib
import sys
from pathlib import Path

import harness
from samples import BenchError

SUITES = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("[a-z]*.py"))}
DEFAULT_SUITE = "models"


def summary(path: Path) -> str:
    """Read without importing, since some suites need PyTorch."""
    return (ast.get_docstring(ast.parse(path.read_text())) or "").partition("\n")[0]


def main() -> None:
    words = sys.argv[1:]
    name = words.pop(0) if words and words[0] in SUITES else DEFAULT_SUITE
    suite = importlib.import_module(f"suites.{name}")
    listing = "".join(f"\n  {key:12}{summary(path)}" for key, path in SUITES.items())
    parser = argparse.ArgumentParser(
        prog=f"./dev bench {name}",
        description=suite.__doc__,
        epilog=f"suites (default: {DEFAULT_SUITE}):{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    suite.add_arguments(parser)
    harness.add_arguments(parser)
    args = parser.parse_intermixed_args(words)
    try:
        sys.exit(0 if suite.run(args, harness.Bench(args)) else 1)
    except BenchError as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
