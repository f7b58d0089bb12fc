"""What only a new interpreter can show."""

import importlib.util
import re

import pytest

pytest.importorskip("ingotrt")

CLASSIFY = """
import numpy
engine = ingotrt.build("examples/digits/digits.onnx", shapes={"tensorX": (1, 1, 28, 28)})
seven = numpy.load("examples/digits/seven.npy")
assert engine(seven).argmax() == 7
"""
NEIGHBOURS = ", ".join(name for name in ("torch", "onnx", "onnxruntime") if importlib.util.find_spec(name))


@pytest.mark.parametrize("imports", [f"ingotrt, {NEIGHBOURS}", f"{NEIGHBOURS}, ingotrt"])
def test_beside_other_copies_of_protobuf_and_onnx(run_python, imports):
    printed = run_python(f"""import {imports}{CLASSIFY}
onnx.checker.check_model(onnx.load("examples/digits/digits.onnx"))
print(onnxruntime.InferenceSession("examples/digits/digits.onnx").run(None, {{"tensorX": seven}})[0].argmax())""")
    assert printed == "7\n"


def test_a_forked_child_raises_and_can_exit(run_python):
    printed = run_python(f"""import ingotrt, os, sys{CLASSIFY}
if os.fork() == 0:
    try:
        engine(seven)
    except RuntimeError as error:
        print(error)
    sys.exit(0)
print(os.wait()[1], engine(seven).argmax())""")
    assert "forked" in printed and printed.endswith("0 7\n")


def test_a_child_forked_before_any_use_works(run_python):
    printed = run_python(f"""import ingotrt, os
if os.fork():
    print(os.wait()[1])
    raise SystemExit{CLASSIFY}""")
    assert printed == "0\n"


def test_the_interpreter_exits_while_daemon_threads_run(run_python):
    run_python(f"""import ingotrt, threading, time{CLASSIFY}
def serve():
    while True:
        engine(seven)
for _ in range(4):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.2)""")


def test_import_tensorrt(run_python):
    printed = run_python("import tensorrt as trt; print(trt.__version__, trt.Builder(trt.Logger()).num_DLA_cores)")
    assert printed == "10.16.0.0 0\n"


def test_the_examples_in_the_manual(run_python, source_dir, tmp_path):
    page = source_dir / "docs/python.md"
    (tmp_path / "examples").symlink_to(source_dir / "examples")
    local_part = page.read_text().partition("## Ray")[0]
    printed = run_python("".join(re.findall(r"```python\n(.*?)```", local_part, re.DOTALL)), tmp_path)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", local_part)
