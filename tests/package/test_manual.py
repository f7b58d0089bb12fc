"""Runs the examples of the README and the manual with the packaged product.

Those of docs/python.md are run by tests/python, and ./dev's own commands by the other tests here.
"""

import re
import shutil

import numpy as np
import pytest
from package_support import SYSTEM_PATH, needs_release, output_of, system_tool

from checkout import ROOT
from small_models import onnx_model

pytestmark = needs_release

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: Their C++ is fragments of Ingot's own source.
PAGES_ON_INTERNALS = {"architecture.md", "cuda.md", "cuda-kernels.md", "ir.md", "onnx.md"}
IMAGE_SHAPE = (1, 3, 224, 224)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def trtexec_arguments(page):
    """Of each command in a block, less any profiler ahead of it, and of each table row that is a whole command."""
    shell = "".join(blocks(page, "sh")).replace("\\\n", "")
    in_blocks = re.findall(r"(?:trtexec|\./dev run) +(--.*?)(?: +#.*)?$", shell, re.MULTILINE)
    return in_blocks + re.findall(r"\| `(?:\./dev run )?(--(?:onnx|loadEngine)=\S+\.[^`]*)` \|", page.read_text())


def write_model(path, batch, x="x"):
    graph = f"""g (float[{batch}, 3, 224, 224] {x}) => (float[{batch}, 8, 1, 1] y) {{
        features = Conv<strides = [16, 16]>({x}, stem)
        active = Relu(features)
        pooled = GlobalAveragePool(active)
        ["/head/Conv"] y = Conv(pooled, head) }}"""
    path.write_bytes(onnx_model(graph, stem=(16, 3, 3, 3), head=(8, 16, 1, 1)))


@pytest.fixture
def folder(tmp_path, lib_dir):
    """Has the files that the examples name."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "samples").mkdir()
    random = np.random.default_rng(0)
    for name in ("cat.npy", *(f"samples/{index}.npy" for index in range(8))):
        np.save(tmp_path / name, random.random(IMAGE_SHAPE, np.float32))
    for name in ("plugin.so", "libmine.so"):
        shutil.copy(lib_dir / "AddScalarPlugin.so", tmp_path / name)
    write_model(tmp_path / "model.onnx", "n")
    write_model(tmp_path / "resnet50.onnx", "n", "input")
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if trtexec_arguments(page)], ids=lambda page: page.name)
def test_trtexec_commands(page, prefix, folder):
    for arguments in ["--onnx=model.onnx --saveEngine=model.engine", *trtexec_arguments(page)]:
        command = f"trtexec {arguments}" + ("" if "--duration" in arguments else " --duration=0 --warmUp=0")
        assert "&&&& PASSED" in output_of("bash", "-c", command, folder=folder, PATH=f"{prefix}/bin:{SYSTEM_PATH}")


def test_the_first_screen_in_python(python, folder):
    write_model(folder / "model.onnx", 1)
    (example,) = blocks("README.md", "python")
    program = f"import numpy\ninputs = numpy.load('cat.npy')\n{example}print(outputs.shape)"
    assert output_of(python, "-c", program, folder=folder) == "(1, 8, 1, 1)\n"


def test_the_first_screen_in_cpp(prefix, folder):
    system_tool("g++")
    write_model(folder / "model.onnx", 1)
    (example,) = blocks("README.md", "cpp")
    (folder / "app.cpp").write_text(example)
    (command,) = re.findall(r"// (g\+\+ .*)", example)
    output_of("bash", "-c", f"{command} && ./a.out", folder=folder, HOME=prefix.parent)
    assert "&&&& PASSED" in output_of(prefix / "bin/trtexec", "--loadEngine=model.plan", "--duration=0", folder=folder)


def test_the_cpp_api_page(prefix, folder):
    build_and_run, refit = blocks("docs/cpp-api.md", "cpp")
    includes, _, statements = build_and_run.partition("using namespace")
    (folder / "app.cpp").write_text(f"""{includes}
#include <algorithm>
#include <memory>
int main() {{
  static float images[4 * 28 * 28], logits[4 * 10], values[10 * 32];
  int const count = 10 * 32;
  cudaStream_t stream = nullptr;
  if (std::fread(images, sizeof(float), 28 * 28, std::fopen("seven.raw", "rb")) == 0) return 1;
  using namespace{statements}
  std::printf("%d ", int(std::max_element(logits, logits + 10) - logits));
  {refit}
  context->enqueueV3(stream);
  std::printf("%d", std::equal(logits, logits + 10, logits + 10));
}}""")
    np.load(ROOT / "examples/digits/seven.npy").tofile(folder / "seven.raw")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lnvinfer", "-lnvonnxparser"]
    output_of(system_tool("c++"), "app.cpp", *flags, folder=folder)
    # With its last weights zero, the classifier says the same of every image.
    assert output_of("./a.out", folder=folder, INGOT_DEVICE="cpu") == "7 1"


def test_the_plugin_page_compiles(prefix, tmp_path):
    (tmp_path / "plugin.cpp").write_text("".join(blocks("docs/plugins.md", "cpp")))
    output_of(system_tool("c++"), "-fsyntax-only", f"-I{prefix}/include", tmp_path / "plugin.cpp")


def test_no_page_has_other_examples():
    for language, tested in {"cpp": {"cpp-api.md", "plugins.md", *PAGES_ON_INTERNALS}, "python": {"python.md"}}.items():
        assert {page.name for page in PAGES if blocks(page, language)} <= {"README.md", *tested}
