"""Runs the C++ suites and the Python tests, and ends with one line that counts every case."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from checkout import BUILD, IS_PACKED, JOBS, ROOT

GTEST_CASE = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] .* \(\d+ ms\)$", re.MULTILINE)
GTEST_OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


def count_cases(outcome: str, output: str) -> Counter[str]:
    """The GoogleTest cases in a program's output. Any other program is one case, and a crash is one failure."""
    counts = Counter(GTEST_OUTCOMES[word] for word in GTEST_CASE.findall(output))
    if not counts or (outcome == "failed" and not counts["failed"]):
        counts[outcome] += 1
    return counts


def junit_cases(report: Path) -> Iterator[tuple[str, str]]:
    """The outcome and the output of each case."""
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
        yield outcome, case.findtext("system-out", "")


def run_with_report(command: list[str], report_flag: str, good_statuses: tuple[int, ...]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        status = subprocess.run([*command, report_flag, report], cwd=ROOT, check=False).returncode
        cases = junit_cases(report) if report.exists() else iter(())
        counts = sum((count_cases(*case) for case in cases), Counter[str]())
    if status not in good_statuses and not counts["failed"]:
        counts["failed"] += 1
    return counts


def run_ctest(names: list[str]) -> Counter[str]:
    command = ["ctest", "--test-dir", str(BUILD), "-j", str(JOBS), "--output-on-failure", "-R", "|".join(names) or "."]
    command += ["--test-output-size-passed", str(2**26), "--test-output-size-failed", str(2**26)]
    return run_with_report(command, "--output-junit", (0,))


def run_packed_suite(program: Path) -> Counter[str]:
    """A packed build has no CTest files. Its hosts are remote, so only what went wrong is printed."""
    result = subprocess.run(
        [program], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False
    )
    counts = count_cases("failed" if result.returncode else "passed", result.stdout)
    failures = re.sub(r"^\[ RUN +\] .*\n\[ +OK \] .*\n|^\[-+\].*\n|^\n", "", result.stdout, flags=re.MULTILINE)
    print(f"{failures if result.returncode else ''}{program.name}: {summary(counts)}", flush=True)
    return counts


def run_packed_suites(names: list[str]) -> Counter[str]:
    programs = [path for path in sorted(BUILD.glob("bin/*_test")) if re.search("|".join(names), path.name)]
    with ThreadPoolExecutor(JOBS) as pool:
        return sum(pool.map(run_packed_suite, programs), Counter[str]())


def run_pytest(names: list[str]) -> Counter[str]:
    no_tests_collected = 5
    command = [sys.executable, "-m", "pytest", "-q", "-k", " or ".join(names)]
    return run_with_report(command, "--junit-xml", (0, no_tests_collected))


def summary(counts: Counter[str]) -> str:
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev test", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="run only the suites and Python tests whose names contain one of these"
    )
    names = parser.parse_args().names
    counts = (run_packed_suites if IS_PACKED else run_ctest)(names) + run_pytest(names)
    print(summary(counts))
    sys.exit(1 if counts["failed"] or not counts else 0)


if __name__ == "__main__":
    main()
