import json
import subprocess
import sys

import pytest

from puna.options import LoadOptions
from puna.progress import silent
from puna.tools.bench import Bench, Workload
from tests.tiny_models import write_tiny_model


@pytest.fixture
def path(tmp_path):
    return write_tiny_model(tmp_path / "model.gguf", format="Q8_0")


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "puna", "bench", *arguments], capture_output=True, text=True)


def test_json_has_every_cell_and_the_machine(path):
    report = json.loads(
        bench(path, "-p", "40", "-n", "5", "-d", "0,64", "-np", "1,3", "--json", "--profile").stdout
    )
    cells = [(each["depth"], each["sequences"], each["phase"]) for each in report["results"]]
    assert cells == [(d, n, phase) for d in (0, 64) for n in (1, 3) for phase in ("prefill", "decode")]
    assert {"bytes_per_second", "operations_per_second", "threads"} < report["machine"].keys()
    assert {"attention", "Python", "Q8_0 96x64 and Q8_0 96x64"} < report["results"][0]["profile"].keys()


def test_the_table_leaves_out_a_phase_of_no_tokens(path):
    lines = bench(path, "-p", "0", "-n", "3").stdout.splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["phase", "decode"]


def test_only_new_tokens_are_computed_in_a_timed_run(path):
    loaded = Bench(path, LoadOptions(), Workload(40, 0, [64], [3], repeats=4), silent)
    list(loaded.run())
    assert loaded._stats.prompt_tokens - loaded._stats.cached_tokens == 3 * (65 + 4 * 40)


@pytest.mark.parametrize(
    ("flags", "cause"), [(["-d", "1,x"], "-d takes whole numbers"), (["-c", "9"], "needs a context")]
)
def test_bad_flags(path, flags, cause):
    result = bench(path, *flags)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
