"""Writes the bindings of the API's enumerations from its headers: python enumerations.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

ENUMERATION = re.compile(r"^enum class (\w+) : \w+ \{(.*?)\};", re.MULTILINE | re.DOTALL)
ENUMERATOR = re.compile(r"(?:^|,)\s*k(\w+)")
PYTHON_NAMES = {"nvinfer1::ErrorCode": "ErrorCodeTRT", "kKVCACHE_UPDATE": "KV_CACHE_UPDATE"}


def main() -> None:
    output, *headers = map(Path, sys.argv[1:])
    lines = []
    for header in headers:
        namespace = "nvonnxparser" if header.name.startswith("NvOnnx") else "nvinfer1"
        for name, body in ENUMERATION.findall(re.sub(r"//.*", "", header.read_text())):
            kind = f"{namespace}::{name}"
            lines.append(f'nb::enum_<{kind}>(module, "{PYTHON_NAMES.get(kind, name)}", nb::is_arithmetic())')
            for value in ENUMERATOR.findall(body):
                lines.append(f'    .value("{PYTHON_NAMES.get("k" + value, value)}", {kind}::k{value})')
            lines[-1] += ";"
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
