"""Runs clang-tidy on GCC's compile commands, with a precompiled header of Clang's own and a cache of clean files."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from checkout import BUILD, DEPS, ENV, JOBS, ROOT, output_of

CACHE = DEPS / "tidy"
TARGET = "x86_64-conda-linux-gnu"
TOOLCHAIN = [f"--target={TARGET}", f"--sysroot={ENV / TARGET}/sysroot", f"--gcc-toolchain={ENV}", "-w"]
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Command:
    """What Clang needs of a compile command."""

    flags: tuple[str, ...]
    precompiled: Path | None = None

    @staticmethod
    def parse(text: str) -> "Command":
        words = shlex.split(text)
        flags, precompiled = [], None
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word.startswith(f"-I{DEPS}"):
                flags.append("-isystem" + word.removeprefix("-I"))
            elif word.startswith(("-I", "-D", "-std=")):
                flags.append(word)
            elif word == "-isystem":
                flags.append(word + following)
            elif word == "-include" and following.endswith("cmake_pch.hxx"):
                precompiled = Path(following)
        return Command(tuple(flags), precompiled)

    def project_folders(self) -> list[Path]:
        return [Path(flag.removeprefix("-I")) for flag in self.flags if flag.startswith("-I")]


# For sources that the tests build as a user would, outside CMake.
CLIENT_COMMAND = Command((f"-I{ROOT}/include", f"-isystem{ENV}/targets/x86_64-linux/include", "-std=c++17"))


def compile_commands(build: Path) -> dict[Path, Command]:
    """Brings the build files and generated headers up to date, and reads the commands."""
    output_of("ninja", "-C", build, "build.ninja")
    targets = output_of("ninja", "-C", build, "-t", "targets", "all")
    output_of("ninja", "-C", build, *re.findall(r"^(\S+\.(?:h|inc)): CUSTOM_COMMAND", targets, re.M), "build.ninja")
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]): Command.parse(entry["command"]) for entry in entries}


@cache
def tool_digest() -> bytes:
    settings = [ROOT / ".clang-tidy", ROOT / "deps/toolchain.txt"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in settings)).digest()


def cache_entry(source: Path, command: Command) -> Path:
    """Named after all that decides the verdict: the tool, the flags, the source and the project's headers in it."""
    digest = hashlib.sha256(tool_digest() + " ".join(command.flags).replace(str(ROOT), "").encode())
    files = [source]
    for path in files:  # Grows as includes are found.
        text = path.read_bytes()
        digest.update(text)
        for name in INCLUDE.findall(text):
            candidates = (folder / name.decode() for folder in [path.parent, *command.project_folders()])
            header = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
            if header and header not in files:
                files.append(header)
    return CACHE / digest.hexdigest()


@cache
def precompile(header: Path) -> Path:
    """Clang's form of one of CMake's precompiled headers. It more than halves the time that a file takes."""
    text = header.read_bytes()
    copy = CACHE / f"{hashlib.sha256(tool_digest() + text).hexdigest()}.h"
    result = copy.with_suffix(".pch")
    if not result.exists():
        copy.write_bytes(text)
        flags = ["-std=c++23", "-DFMT_SHARED", f"-isystem{ENV}/include", "-fpch-instantiate-templates"]
        output_of("clang++-22", *TOOLCHAIN, *flags, "-Xclang", "-fno-pch-timestamp", "-xc++-header", copy, "-o", result)
    return result


def check(source: Path, command: Command, entry: Path) -> bool:
    precompiled = ["-include-pch", str(precompile(command.precompiled))] if command.precompiled else []
    options = [
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        "--header-filter=.*",
        f"--exclude-header-filter={BUILD}/",
    ]
    result = subprocess.run(
        ["clang-tidy", *options, source, "--", *TOOLCHAIN, *command.flags, *precompiled],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        entry.touch()
    else:
        print(result.stdout.replace(f"{ROOT}{os.sep}", ""), end="", flush=True)
    return result.returncode == 0


def tidy(sources: list[Path]) -> bool:
    """Checks those of `sources` that have not passed in their present state, and the headers that they include."""
    CACHE.mkdir(exist_ok=True)
    commands = compile_commands(BUILD) | compile_commands(BUILD / "python")
    work = []
    for source in sources:
        command = commands.get(source, CLIENT_COMMAND)
        if not (entry := cache_entry(source, command)).exists():
            work.append((source, command, entry))
            if command.precompiled:
                precompile(command.precompiled)
    with ThreadPoolExecutor(JOBS) as pool:
        return all(list(pool.map(lambda job: check(*job), work)))
