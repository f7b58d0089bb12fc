"""Writes the bindings of the API's enumerations from its headers: python enumerations.py OUTPUT HEADER..."""

import re
import sys
from pathlib import Path

ENUMERATION = re.compile(r"^enum class (\w+) : \w+ \{(.*?)\};", re.MULTILINE | re.DOTALL)
ENUMERATOR = re.compile(r"(?:^|,)\s*k(\w+)")
PYTHON_NAMES = {"ErrorCode": "ErrorCodeTRT"}


def main() -> None:
    output, *headers = map(Path, sys.argv[1:])
    code = re.sub(r"//.*", "", "".join(header.read_text() for header in headers))
    lines = []
    for name, body in ENUMERATION.findall(code):
        lines.append(f'nb::enum_<nvinfer1::{name}>(module, "{PYTHON_NAMES.get(name, name)}", nb::is_arithmetic())')
        lines += [f'    .value("{value}", nvinfer1::{name}::k{value})' for value in ENUMERATOR.findall(body)]
        lines[-1] += ";"
    output.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
