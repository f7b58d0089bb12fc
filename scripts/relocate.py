"""Makes copies of built programs and libraries that work from any folder, in any process.

A client may have an older libstdc++ or a protobuf of its own, loaded before Ingot or after it. So every library that
comes from conda gets a name of Ingot's, and so does every C++ symbol that is not Ingot's. New file names alone are not
enough: the loader merges "unique" symbols, such as the ids of locale facets, across all libraries in a process.
"""

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from checkout import BUILD, DEPS, ENV, output_of

BINUTILS = f"{ENV}/bin/x86_64-conda-linux-gnu-"
PATCHELF = ENV / "bin/patchelf"
# Not third parties': Ingot's namespaces, and the vector functions of the C library.
KEPT_SYMBOL = re.compile(r"_Z(NK?|T[VIS]N)(5ingot|8nvinfer1|12nvonnxparser)|_ZGV[b-e][NM]")
THIRD_PARTY_SYMBOL = re.compile(r"_Z|dnnl_|descriptor_table_|utf8_range|XXH|mz_|tdefl_|tinfl_")
UNWINDER = "libgcc_s.so.1"


@cache
def needed(binary: Path) -> list[str]:
    return output_of(PATCHELF, "--print-needed", binary).split()


def dynamic_symbols(binary: Path, *options: str) -> set[str]:
    listing = output_of(BINUTILS + "nm", "--dynamic", "--just-symbols", "--without-symbol-versions", *options, binary)
    return set(listing.split())


@cache
def runtime_symbols() -> set[str]:
    """Those of libstdc++'s that look like C, such as __cxa_throw, are among these."""
    return {name for name in dynamic_symbols(ENV / "lib/libstdc++.so.6", "--defined-only") if name.startswith("_")}


def is_private(symbol: str) -> bool:
    return not KEPT_SYMBOL.match(symbol) and bool(symbol in runtime_symbols() or THIRD_PARTY_SYMBOL.match(symbol))


def is_from_conda(soname: str) -> bool:
    return (ENV / "lib" / soname).exists()


def private_name(soname: str) -> str:
    return "libingot-" + soname.removeprefix("lib")


def with_dependencies(binaries: Iterable[Path]) -> list[Path]:
    """`binaries`, then all that they load from the build or from conda. The rest is the system's C library."""
    found = list(binaries)
    for binary in found:  # Grows as dependencies are found.
        candidates = (folder / name for name in needed(binary) for folder in (BUILD / "lib", ENV / "lib"))
        found += [path for path in candidates if path.exists() and path not in found]
    return found


def relocate(source: Path, target: Path, search_path: str) -> None:
    """Writes a stripped copy of `source` that looks for its libraries in `search_path`, by their private names."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # A running program may have the old file mapped.
    subprocess.run([BINUTILS + "strip", "--strip-unneeded", source, "-o", target], check=True)

    if renamed := [f"{symbol} ingot_{symbol}\n" for symbol in dynamic_symbols(target) if is_private(symbol)]:
        with tempfile.NamedTemporaryFile("w") as table:
            table.writelines(renamed)
            table.flush()
            subprocess.run([PATCHELF, "--rename-dynamic-symbols", table.name, target], check=True)

    edits = []
    for name in filter(is_from_conda, needed(source)):
        edits += ["--replace-needed", name, private_name(name)]
    if source.is_relative_to(ENV):
        edits += ["--set-soname", private_name(source.name)]
    if edits:
        subprocess.run([PATCHELF, *edits, target], check=True)
    if UNWINDER in needed(source):
        # A process can have only one unwinder, so the system's comes first. conda's adds the newer arithmetic.
        subprocess.run([PATCHELF, "--add-needed", UNWINDER, target], check=True)
    subprocess.run([PATCHELF, "--set-rpath", search_path, target], check=True)


def private_copy(library: Path) -> Path:
    """The relocated form of one of conda's libraries. It is made once, since oneDNN alone takes seconds."""
    status = library.stat()
    identity = f"{library.resolve()} {status.st_size} {status.st_mtime_ns}".encode() + Path(__file__).read_bytes()
    result = DEPS / "relocated" / hashlib.sha256(identity).hexdigest()[:16] / private_name(library.name)
    if not result.exists():
        partial = result.with_name("partial")
        relocate(library, partial, "$ORIGIN")
        partial.rename(result)
    return result


def stage(binaries: Iterable[Path], prefix: Path, extra_search_path: str = "") -> list[Path]:
    """Relocates built `binaries`, and the built libraries that they load, to the same places below `prefix`.

    Returns conda's libraries among their dependencies, whose private copies belong in `prefix`/lib.
    """
    everything = with_dependencies(binaries)
    for binary in everything:
        if not binary.is_relative_to(ENV):
            place = binary.relative_to(BUILD)
            to_lib = "" if place.parent == Path("lib") else "/.." * len(place.parent.parts) + "/lib"
            relocate(binary, prefix / place, f"$ORIGIN{to_lib}{extra_search_path}")
    return [path for path in everything if path.is_relative_to(ENV)]


def copy_into(folder: Path, files: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        (folder / path.name).unlink(missing_ok=True)
        shutil.copy(path, folder)
