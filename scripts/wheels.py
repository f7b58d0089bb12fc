"""Writes the wheel of the Python module and trtexec, and the wheel that provides `import tensorrt`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib

from checkout import ROOT
from package import install_binaries, version
from relocate import copy_into, relocate

# From ingotrt/lib to where NVIDIA's wheels put NVRTC, cuBLAS and cuDNN.
NVIDIA_WHEELS = ":$ORIGIN/../../nvidia/cu13/lib:$ORIGIN/../../nvidia/cudnn/lib"


def pack(tree: Path, name: str, tag: str, metadata: list[str], scripts: dict[str, str], folder: Path) -> None:
    info = tree / f"{name.replace('-', '_')}-{version()}.dist-info"
    copy_into(info / "licenses", [ROOT / "LICENSE"])
    files = {
        "METADATA": ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version()}", *metadata],
        "WHEEL": ["Wheel-Version: 1.0", "Generator: ingot", "Root-Is-Purelib: false", f"Tag: {tag}"],
        "entry_points.txt": ["[console_scripts]", *(f"{command} = {entry}" for command, entry in scripts.items())],
    }
    for file_name, lines in files.items():
        (info / file_name).write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", folder, tree], check=True)


def write_wheels(module_build: Path, folder: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    common = [f"License-Expression: {project['license']}", f"Requires-Python: {project['requires-python']}"]
    metadata = [f"Summary: {project['description']}", *common]
    metadata += [f"Requires-Dist: {requirement}" for requirement in project["dependencies"]]
    for extra, requirements in project["optional-dependencies"].items():
        metadata += [f"Provides-Extra: {extra}", *(f"Requires-Dist: {r}; extra == '{extra}'" for r in requirements)]

    built = module_build / "ingotrt"
    (module,) = built.glob("_core.*.so")
    python = "cp" + module_build.name.removeprefix("python").replace(".", "")
    tag = ("cp312-abi3" if ".abi3." in module.name else f"{python}-{python}") + "-manylinux_2_28_x86_64"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as tree:
        package = Path(tree) / "ingotrt"
        install_binaries(package, [], NVIDIA_WHEELS)
        relocate(module, package / module.name, "$ORIGIN/lib")
        copy_into(package, [*ROOT.glob("python/ingotrt/*.py"), built / "_core.pyi", built / "py.typed"])
        pack(Path(tree), "ingotrt", tag, metadata, project["scripts"], folder)

    with tempfile.TemporaryDirectory() as tree:
        copy_into(Path(tree) / "tensorrt", ROOT.glob("python/tensorrt/*.py"))
        metadata = ["Summary: Makes `import tensorrt` load Ingot", *common, f"Requires-Dist: ingotrt=={version()}"]
        pack(Path(tree), "ingotrt-tensorrt", "py3-none-any", metadata, {}, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module_build", type=Path)
    parser.add_argument("folder", type=Path)
    write_wheels(**vars(parser.parse_args()))
