"""Installs the build, or writes it as an archive."""

import argparse
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from checkout import BUILD, ENV, JOBS, ROOT, project_files
from relocate import copy_into, private_copy, stage, with_dependencies

PRODUCT = ["bin/trtexec", "lib/libingot.so", "lib/libingot_onnx.so", "lib/libingot_cpu.so"]
# What TensorRT's clients pass to the linker.
LINK_NAMES = {
    "libnvinfer.so": "libingot.so",
    "libnvinfer_plugin.so": "libingot.so",
    "libnvinfer_vc_plugin.so": "libingot.so",
    "libnvinfer_dispatch.so": "libingot.so",
    "libnvinfer_lean.so": "libingot.so",
    "libnvparsers.so": "libingot.so",
    "libnvonnxparser.so": "libingot_onnx.so",
}
MODULE = BUILD / "python/ingotrt"
NVRTC = [ENV / "lib/libnvrtc.so.13", ENV / "lib/libnvrtc-builtins.so.13.0"]


def version() -> str:
    return re.findall(r"project\(Ingot VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]


def write_licences(libraries: list[Path], folder: Path) -> None:
    """Ingot's licence, and a list of the conda packages that `libraries` come from, with their licences."""
    copy_into(folder, [ROOT / "LICENSE"])
    names = {str(library.relative_to(ENV)) for library in libraries}
    lines = []
    for path in sorted(ENV.glob("conda-meta/*.json")):
        package = json.loads(path.read_text())
        if names.intersection(package["files"]):
            lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
            for texts in Path(package["extracted_package_dir"]).glob("info/licenses"):
                shutil.copytree(texts, folder / "third-party" / package["name"], dirs_exist_ok=True)
    (folder / "THIRD-PARTY").write_text("".join(lines))


def install_binaries(prefix: Path, bundled: list[Path], extra_search_path: str = "") -> None:
    """trtexec and the libraries, with what they need, and `bundled` libraries as they are."""
    libraries = stage([BUILD / name for name in PRODUCT], prefix, extra_search_path)
    copy_into(prefix / "lib", [*map(private_copy, libraries), *bundled])
    write_licences(libraries + bundled, prefix / "share/ingot")


def install(prefix: Path) -> None:
    install_binaries(prefix, NVRTC)
    for name, target in LINK_NAMES.items():
        (prefix / "lib" / name).unlink(missing_ok=True)
        (prefix / "lib" / name).symlink_to(target)
    shutil.copytree(ROOT / "include", prefix / "include", dirs_exist_ok=True)
    copy_into(prefix / "lib/cmake/Ingot", BUILD.glob("package/*.cmake"))
    copy_into(prefix / "lib/pkgconfig", BUILD.glob("package/*.pc"))


def refuse_to_replace_tensorrt(prefix: Path) -> None:
    """Ingot's headers and link names are TensorRT's, so both cannot live in one prefix."""
    names = ["include/NvInfer.h", *(f"lib/{name}" for name in LINK_NAMES)]
    taken = [prefix / name for name in names if (prefix / name).exists()]
    if taken and not (prefix / "lib/libingot.so").exists():
        sys.exit(f"{taken[0]} is not Ingot's and would be overwritten; choose another prefix")


def compressed_tar(members: dict[str, Path], level: int, is_last: bool = True) -> bytes:
    """A piece of a .tar.xz. Pieces can be joined, since only the last has the end-of-archive mark."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in members.items():
            archive.add(path, name)
        end = archive.offset
    data = buffer.getbuffer()[: None if is_last else end]
    return subprocess.run(["xz", f"-{level}", f"-T{JOBS}"], input=data, stdout=subprocess.PIPE, check=True).stdout


def archive(folder: Path) -> Path:
    name = f"ingot-{version()}-linux-x86_64"
    folder.mkdir(parents=True, exist_ok=True)
    result = folder / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory() as prefix:
        install(Path(prefix))
        result.write_bytes(compressed_tar({name: Path(prefix)}, level=1))
    return result


def packed_library(library: Path) -> bytes:
    copy = private_copy(library)
    piece = copy.with_name("piece.tar.xz")
    if not piece.exists():
        piece.write_bytes(compressed_tar({f"ingot/lib/{copy.name}": copy}, level=2, is_last=False))
    return piece.read_bytes()


def pack(result: Path, with_cpu: bool) -> Path:
    """All built programs, the tests and the benchmarks, for a host that has its own NVRTC and Python packages."""
    binaries = [
        path
        for pattern in ("bin/*", "lib/*.so", "python/ingotrt/*.so")
        for path in sorted(BUILD.glob(pattern))
        if path.is_file()
    ]
    if not with_cpu:
        binaries = [path for path in binaries if ENV / "lib/libdnnl.so.3" not in with_dependencies([path])]
    files = project_files(
        "README.md", "bench", "docs", "examples", "include", "python/tensorrt", "scripts", "tests", "pyproject.toml"
    )
    result.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as prefix:
        libraries = stage(binaries, Path(prefix))
        members = {"ingot": Path(prefix)} | {f"ingot/{path.relative_to(ROOT)}": path for path in files}
        for pattern in ("*.py", "*.pyi"):
            members |= {f"ingot/python/ingotrt/{path.name}": path.resolve() for path in MODULE.glob(pattern)}
        result.write_bytes(b"".join([*map(packed_library, libraries), compressed_tar(members, level=0)]))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("install").add_argument("prefix", type=Path)
    commands.add_parser("archive").add_argument("folder", type=Path, nargs="?", default=ROOT / "build/dist")
    packing = commands.add_parser("pack")
    packing.add_argument("--no-cpu", action="store_true", help="leave out the CPU back end, which is most of the size")
    packing.add_argument("file", type=Path, nargs="?", default=ROOT / "build/dist/ingot-pack.tar.xz")
    args = parser.parse_args()

    try:
        if args.command == "install":
            refuse_to_replace_tensorrt(args.prefix)
            install(args.prefix)
            print(f"installed Ingot {version()} in {args.prefix}")
        else:
            result = archive(args.folder) if args.command == "archive" else pack(args.file, not args.no_cpu)
            print(f"wrote {result} ({result.stat().st_size / 1e6:.1f} MB)")
    except OSError as error:
        sys.exit(f"cannot {args.command}: {error}")


if __name__ == "__main__":
    main()
