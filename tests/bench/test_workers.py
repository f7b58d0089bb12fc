"""The scheduler of the peers' benchmark. It forks, so each scenario gets an interpreter with no other threads."""

import json
import subprocess
import sys

SCENARIO = """
import json, os, sys, time
from workers import Workers

def prepare(case):
    if case == "raises":
        raise RuntimeError
    if case == "dies":
        os._exit(3)
    while case == "hangs":
        with open("ticks", "a") as ticks:
            ticks.write(".")
        time.sleep(0.005)

    def measure():
        if case == "dies later":
            os._exit(3)
        before = os.path.getsize("ticks")
        time.sleep(0.05)
        return os.path.getsize("ticks") - before

    return measure

open("ticks", "w").close()
results, failures = {}, {}
with Workers(json.loads(sys.argv[1]), prepare, results.__setitem__, failures.__setitem__, limit_s=2) as workers:
    if sys.argv[2] == "early":
        workers.run(jobs=2, seconds=0.3, timing=False)
        assert not results
    workers.run(jobs=2, seconds=60)
print(json.dumps([results, failures]))
"""


def run(source_dir, folder, groups, mode):
    program = f"import sys; sys.path.insert(0, {str(source_dir / 'bench')!r})\n{SCENARIO}"
    command = [sys.executable, "-c", program, json.dumps(groups), mode]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True, timeout=120).stdout)


def test_a_bad_case_loses_only_itself(source_dir, tmp_path):
    groups = [["a", "hangs", "b"], ["c", "raises", "d", "dies", "e", "dies later", "f"]]
    results, failures = run(source_dir, tmp_path, groups, "early")
    assert sorted(results) == list("abcdef")
    assert sorted(failures) == ["dies", "dies later", "hangs", "raises"]
    assert "not ready after 2 s" in failures["hangs"]


def test_nothing_else_runs_while_a_case_is_timed(source_dir, tmp_path):
    results, _ = run(source_dir, tmp_path, [["hangs"], ["a", "b", "c"]], "direct")
    assert (tmp_path / "ticks").stat().st_size > 0
    assert sum(results.values()) <= 1  # A write that is under way may still end.
