"""What the benchmarks share: timed commands, the peers, the scorer and one way to print a figure."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
RELEASED, PACKAGES = "2db4385", ("clients", "models", "services")
PROGRAMS = Path(sys.executable).parent
# Started by a small process of its own: a child's peak memory starts from its parent's size at the fork.
MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[2:])
_, status, usage = os.wait4(child.pid, 0)
open(sys.argv[1], "w").write(f"{usage.ru_maxrss} {usage.ru_utime + usage.ru_stime}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gib: float
    stdout: str
    cpu_seconds: float = 0


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="littoral-bench-") as folder:
        yield Path(folder)


def run_program(*command, env=None, limit=0):
    """Raises TimeoutError after `limit` seconds, unless that is zero."""
    with scratch() as folder:
        started = time.perf_counter()
        measured = [sys.executable, "-S", "-c", MEASURE, folder / "peak", *map(str, ["timeout", limit, *command])]
        done = subprocess.run(measured, env=os.environ | (env or {}), capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode == 124:
            raise TimeoutError
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        peak, cpu_seconds = map(float, (folder / "peak").read_text().split())
        return Run(seconds, peak / 2**20, done.stdout, cpu_seconds)


@cache
def compile_source(folder):
    """As installing does. Where Python may not write bytecode, each command would compile it all again."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", *PACKAGES], cwd=folder, check=True)


def run_command(*arguments, home=None):
    """`littoral …` as a new process, on an empty store unless a home is given."""
    compile_source(ROOT)
    with scratch() as empty:
        return run_program(PROGRAMS / "littoral", *arguments, env={"LITTORAL_HOME": str(home or empty)})


@cache
def released():
    """The environment in which `littoral` is the previous release."""
    folder = ROOT / f".tools/released-{RELEASED}"
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.run(["git", "archive", RELEASED, *PACKAGES], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        compile_source(folder)
    return {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in PACKAGES)}


def run_released(*arguments, home=None):
    with scratch() as empty:
        env = released() | {"LITTORAL_HOME": str(home or empty)}
        return run_program(sys.executable, "-m", "littoral", *arguments, env=env)


def run_peer(script, *arguments, limit=0):
    """A script of ../shared/peers, or any other, in the environment that PEERS names. None when there is none."""
    python = Path(os.environ.get("PEERS", ROOT / ".tools/peers"), "bin/python")
    if not python.exists():
        print(f"{script} was not run: `make peers` builds the peers' environment.")
        return None
    tables = python.parents[1] / "rctd.npz"
    if not tables.exists():
        run_program(python, SHARED / "peers/rctd_tables.py", tables)
    return run_program(python, SHARED / "peers" / script, *arguments, env={"RCTD_Q_MATRICES": str(tables)}, limit=limit)


def score(kind, truth, result):
    return json.loads(run_program(sys.executable, SHARED / "score.py", kind, truth, result).stdout)


def score_real(kind, result):
    return json.loads(run_program(sys.executable, SHARED / "score_real.py", kind, result).stdout)


@cache
def real_scorer():
    """score_real.py as a module, for tables that are in memory."""
    sys.path.append(str(SHARED))
    return import_module("score_real")


def figure(name, value, target=""):
    shown = f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value)
    print(f"| {name} | {shown} | {target} |", flush=True)
