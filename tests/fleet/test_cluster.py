"""Real nodes on loopback. None has a GPU, so targets stand in for mixed devices."""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from nodes import PATIENCE, Cluster, free_port, until
from samples import KERNEL, PROBLEM, write_problem

import warpsmith
from warpsmith.archive import Archive
from warpsmith.fleet import connection
from warpsmith.fleet.luggage import Luggage
from warpsmith.settings import Settings

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="the extra `ray` is not installed")
SECRET = "sk-a-secret-of-the-driver"
CONFINED = """
import socket
try:
    socket.socket()
except PermissionError:
    pass
else:
    raise SystemExit("it is not in the sandbox")
"""
STUCK_ON_THE_DOOMED_NODE = """
import time
if BLOCK != 512 and "doomed" in __file__:
    time.sleep(600)
"""
IN_STEP = """
import os, time
Path({folder!r}, str(os.getppid())).touch()
while len(os.listdir({folder!r})) < 2:  # or one node could do all the work while the other starts
    time.sleep(0.05)
"""
WITH_HELPERS = """
from pathlib import Path
from parts.sizes import SIZE
assert Path(__file__).with_name("table.csv").read_text() == str(SIZE)
UNSENT = ".env", "../outside.csv"
"""


@pytest.fixture
def seed(home):
    folder = (seed := write_problem(home / "silu")).parent
    (folder / "parts").mkdir()
    files = {"problem.py": PROBLEM + WITH_HELPERS, "table.csv": "7", ".env": SECRET}
    files |= {"seed.py": KERNEL + CONFINED + STUCK_ON_THE_DOOMED_NODE}
    files |= {"parts/__init__.py": "", "parts/sizes.py": "from .base import SIZE", "parts/base.py": "SIZE = 7"}
    for name, text in (files | {"../outside.csv": SECRET, "unnamed.csv": SECRET}).items():
        (folder / name).write_text(text)
    return seed


def stored(sql):
    with Archive(Path("warpsmith.db")) as archive:
        return archive.database.query(sql)


def drive(cluster, seed, variables, *words):
    words = [sys.executable, "-m", "warpsmith", "evolve", seed, "--json", *words]
    driver = subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    cluster.enter_context(driver)
    cluster.callback(driver.kill)
    return driver


def lose_a_node(cluster, seed, variables):
    (scratch := Path(cluster.folder.name, "doomed")).mkdir()
    doomed = cluster.join(cpus=1, gpus=1, CUDA_VISIBLE_DEVICES="99", TMPDIR=str(scratch))

    def under_way():
        assert driver.poll() is None, driver.stderr.read()
        with contextlib.suppress(OSError):
            sources = {path.read_text() for path in scratch.glob("warpsmith-*/*/kernel.py")}
            return sources - {"", seed.read_text()}

    words = f"--ray {cluster.address} --candidates 2 --agents tuner --no-sandbox".split()
    driver = drive(cluster, seed, variables, *words, "--base-url", f"http://me:{SECRET}@127.0.0.1:{free_port()}")
    interrupted = until(under_way)
    doomed.kill()
    output, errors = driver.communicate(timeout=PATIENCE)
    assert driver.returncode == 0, errors
    run = json.loads(output)
    assert (run["new_candidates"], run["verdicts"], len(run["fronts"][0]["devices"])) == (2, {"correct": 3}, 2)
    assert errors.count("the run goes on without GPU 1 of 1") == 1
    results = stored("SELECT source, verdict FROM candidates LEFT JOIN results ON candidate = id")
    assert [verdict for _, verdict in results] == ["correct"] * 3
    assert interrupted <= {source for source, _ in results}


def gain_a_venue(cluster, seed, variables):
    """From outside the cluster, with a node of another target and one of another Warpsmith."""
    shutil.copytree(Path(warpsmith.__file__).parent, "other/warpsmith")
    Path("other/warpsmith/newer.py").write_text("NEW = True")
    cluster.join(cpus=1, WARPSMITH_TARGET="gfx942")
    cluster.join(cpus=1, PYTHONPATH=str(Path("other").absolute()))
    driver = drive(cluster, seed, variables, "--ray", cluster.client_address, "--candidates", "0")
    output, errors = driver.communicate(timeout=PATIENCE)
    assert driver.returncode == 0, errors
    verdicts = {front["venue"]["target"]: front["verdicts"] for front in json.loads(output)["fronts"]}
    assert verdicts == {"sm_90": {}, "gfx942": {"correct": 3}}
    assert "is not the driver's" in errors
    sql = "SELECT target, count(*) FROM results JOIN contests ON contest = id GROUP BY 1 ORDER BY 1"
    assert stored(sql) == [("gfx942", 3), ("sm_90", 3)]


def lose_the_head(cluster, seed, variables, head):
    impatient = variables | {"RAY_CLIENT_RECONNECT_GRACE_PERIOD": "1"}
    driver = drive(cluster, seed, impatient, "--ray", cluster.client_address)
    assert any("on the cluster" in line for line in driver.stderr)
    head.kill()
    output, errors = driver.communicate(timeout=PATIENCE)
    assert driver.returncode == 2, errors
    assert "no device is left" in json.loads(output)["error"]


@needs_ray
def test_a_cluster_loses_a_node_gains_a_venue_and_loses_its_head(seed, home):
    (home / "loaded").mkdir()
    with seed.with_name("problem.py").open("a") as problem:
        problem.write(IN_STEP.format(folder=str(home / "loaded")))
    with Cluster() as cluster:
        variables = os.environ | cluster.variables | {"OPENAI_API_KEY": SECRET}
        head = cluster.head(cpus=1)
        lose_a_node(cluster, seed, variables)
        gain_a_venue(cluster, seed, variables)
        listing = f"import ray; ray.init({cluster.address!r}); print(ray._private.state.jobs())"
        jobs = subprocess.check_output([sys.executable, "-c", listing], env=variables, text=True, timeout=PATIENCE)
        assert "'Entrypoint': 'warpsmith'" in jobs and SECRET not in jobs
        logs = [path for path in Path(cluster.folder.name).rglob("*") if path.is_file()]
        assert [path for path in logs if SECRET.encode() in path.read_bytes()] == []
        lose_the_head(cluster, seed, variables, head)


def test_only_the_problems_own_files_and_no_secret_setting_travel(seed):
    settings = Settings(base_url=SECRET, agent_command=SECRET, sandbox=False, timeout=3, python="/fbtriton")
    luggage = Luggage.pack(seed.with_name("problem.py"), settings)
    parts = {"parts/__init__.py", "parts/sizes.py", "parts/base.py"}
    assert set(map(str, luggage.files)) == {"problem.py", "table.csv", *parts}
    assert SECRET not in repr(luggage)
    sent = Settings(**luggage.settings)
    assert (sent.timeout, sent.python, sent.sandbox) == (3, Path("/fbtriton"), True)


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999", ":1"])
def test_a_bad_address(seed, address):
    with pytest.raises(warpsmith.InputError, match="is no Ray address"):
        warpsmith.evolve(seed, ray=address)


@needs_ray
@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_a_closed_port(seed, scheme):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(warpsmith.HostError, match=r"cannot be reached: .*refused"):
            warpsmith.evolve(seed, ray=f"{scheme}127.0.0.1:{held.getsockname()[1]}")
    assert not Path("warpsmith.db").exists()


def test_a_missing_extra(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(warpsmith.InputError, match=r"pip install 'warpsmith\[ray\]'"):
        warpsmith.evolve(seed, ray=f"127.0.0.1:{free_port()}")


def test_rays_errors_become_one_line():
    said = (
        "\x1b[36mray::Outpost\x1b[39m\n  File \"x.py\", line 1\n    import a\nModuleNotFoundError: No module\nnamed 'a'"
    )
    assert connection.gist(RuntimeError(said)) == "ModuleNotFoundError: No module named 'a'"
