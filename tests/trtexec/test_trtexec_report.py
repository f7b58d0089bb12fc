"""--compareProfile, and the page of --exportReport as a browser draws it."""

import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from trtexec_support import node

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")


class Page(HTMLParser):
    """The document after its script has run."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.text = ""
        command = [BROWSER, "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        command += [f"--user-data-dir={path.parent / 'browser'}", "--dump-dom", path.as_uri()]
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.text += data

    def count(self, tag, **wanted):
        return sum(name == tag and wanted.items() <= attributes.items() for name, attributes in self.elements)


def products(trtexec, names, scale=1):
    """A chain of matrix products, which stay a layer each."""
    nodes = []
    for i, name in enumerate(names):
        nodes += [node("MatMul", [f"t{i}", "w"], f"p{i}", name), node("Relu", [f"p{i}"], f"t{i + 1}")]
    tensor = (np.float32, [4, 12])
    weights = {"w": np.eye(12, dtype=np.float32)[::-1] * scale}
    return trtexec.model(nodes, {"t0": tensor}, {f"t{len(names)}": tensor}, weights)


def write_baseline(trtexec, loaded):
    """A baseline in which the first layer was far faster than now, and the others far slower."""
    trtexec(loaded, "--exportProfile=baseline.json")
    count, *rows = trtexec.json("baseline.json")
    rows = [{"name": row["name"], "averageMs": 1e-6 if row is rows[0] else 1e6} for row in rows]
    (trtexec.folder / "baseline.json").write_text(json.dumps([count, *rows], indent=1), "utf-8-sig", newline="\r\n")
    return rows


def test_a_comparison_names_the_layers_that_got_slower(trtexec, loaded):
    rows = write_baseline(trtexec, loaded)
    lines = trtexec(loaded, "--shapes=tensorX:16x1x28x28", "--compareProfile=baseline.json").lines()
    assert lines[lines.index("Slower layers: 1") + 2].endswith(rows[0]["name"])
    assert f"Faster layers: {len(rows) - 1}" in lines


@pytest.mark.parametrize("content", ["", "[]", '[{"name": "x", "dimensions": "1", "values": [1]}]', "[{"])
def test_a_baseline_must_be_a_profile(trtexec, loaded, content):
    (trtexec.folder / "other.json").write_text(content)
    assert "'other.json' is not one" in trtexec.fails(loaded, "--compareProfile=other.json")


@needs_browser
def test_the_page_shows_the_run(trtexec, loaded):
    rows = write_baseline(trtexec, loaded)
    trtexec(loaded, "--shapes=tensorX:16x1x28x28", "--compareProfile=baseline.json", "--exportReport=report.html")
    page = Page(trtexec.folder / "report.html")
    assert page.count("div", **{"class": "step"}) == len(rows)
    assert page.count("span", **{"class": "slower"}) == 1
    for text in ("digits.plan", "tensorX 16x1x28x28", "Slower than the baseline: 1 layer", "written by", "FP32"):
        assert text in page.text
    assert "NaN" not in page.text
    assert all(attributes.get("href", "#")[0] == "#" and "src" not in attributes for _, attributes in page.elements)


@needs_browser
def test_names_stay_text_on_a_page_of_2000_layers(trtexec):
    names = ["</script><h3>first</h3>", "<!--<script>", "\"'&amp; REPORT_DATA", *(f"layer{i}" for i in range(1997))]
    trtexec(products(trtexec, names), "--device=cpu", "--exportReport=report.html")
    page = Page(trtexec.folder / "report.html")
    assert page.count("div", **{"class": "step"}) >= 2000
    assert page.count("h3") == 0
    assert all(name in page.text for name in names)
    assert "Sizes that waste a tile" in page.text


@needs_browser
def test_the_page_says_why_a_layer_is_in_fp32(trtexec):
    model = products(trtexec, ["first", "second", "third"], scale=1000)
    trtexec(model, "--device=cpu", "--fp16", "--imitateGpu", "--exportReport=report.html")
    assert "Left in FP32, since their values may not fit FP16" in Page(trtexec.folder / "report.html").text
