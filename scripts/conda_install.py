"""Adds conda-forge packages to a prefix through py-rattler, for machines that have no conda tool."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def add_packages(prefix: Path, specs: list[str], no_deps: bool) -> None:
    solved = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    named = {spec.split()[0] for spec in specs}
    # rattler makes the prefix hold exactly the records that it is given, so the present ones are passed again.
    present = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = {record.name.normalized: record for record in present}
    for record in solved:
        name = record.name.normalized
        if name in named or not (no_deps or name in records):
            records[name] = record
    await rattler.install(list(records.values()), prefix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("specs", nargs="+")
    args = parser.parse_intermixed_args()
    asyncio.run(add_packages(args.prefix, args.specs, args.no_deps))


if __name__ == "__main__":
    main()
