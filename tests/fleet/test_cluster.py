"""Real nodes on loopback. None has a GPU, so targets stand in for mixed devices."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from nodes import Cluster, free_port, until
from samples import KERNEL, PROBLEM, command, write_problem

import warpsmith
from warpsmith.archive import Archive
from warpsmith.fleet import connection
from warpsmith.fleet.luggage import Luggage
from warpsmith.settings import Settings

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
    files = {"problem.py": PROBLEM + WITH_HELPERS, "seed.py": KERNEL + CONFINED, "table.csv": "7", ".env": SECRET}
    files |= {"parts/__init__.py": "", "parts/sizes.py": "from .base import SIZE", "parts/base.py": "SIZE = 7"}
    for name, text in (files | {"../outside.csv": SECRET, "unnamed.csv": SECRET}).items():
        (folder / name).write_text(text)
    return seed


def stored(sql):
    with Archive(Path("warpsmith.db")) as archive:
        return archive.database.query(sql)


def test_a_cluster_loses_a_node_and_gains_a_venue(seed, home):
    with Cluster() as cluster:
        variables = os.environ | cluster.variables | {"OPENAI_API_KEY": SECRET}
        (scratch := Path(cluster.folder.name, "doomed")).mkdir()
        cluster.head(cpus=1, client=True)
        doomed = cluster.join(cpus=1, gpus=1, CUDA_VISIBLE_DEVICES="99", TMPDIR=str(scratch))

        def under_way():
            with contextlib.suppress(OSError):
                sources = {path.read_text() for path in scratch.glob("warpsmith-*/*/kernel.py")}
                return sources - {"", seed.read_text()}

        words = f"evolve {seed} --ray {cluster.address} --candidates 3 --agents tuner --no-sandbox --json".split()
        words += ["--base-url", f"http://me:{SECRET}@127.0.0.1:{free_port()}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-m", "warpsmith", *words], env=variables, **pipes) as driver:
            cluster.callback(driver.kill)
            interrupted = until(lambda: under_way() or driver.poll() is not None)
            doomed.kill()
            output, errors = driver.communicate(timeout=120)
        assert driver.returncode == 0, errors
        run = json.loads(output)
        assert (run["new_candidates"], run["verdicts"], len(run["fronts"][0]["devices"])) == (3, {"correct": 4}, 2)
        assert errors.count("the run goes on without GPU 1 of 1") == 1
        results = stored("SELECT source, verdict FROM candidates LEFT JOIN results ON candidate = id")
        assert [verdict for _, verdict in results] == ["correct"] * 4
        assert interrupted <= {source for source, _ in results}

        # From outside the cluster, with a node of another target and one of another Warpsmith.
        shutil.copytree(Path(warpsmith.__file__).parent, home / "other/warpsmith")
        (home / "other/warpsmith/newer.py").write_text("NEW = True")
        cluster.join(cpus=1, WARPSMITH_TARGET="gfx942")
        cluster.join(cpus=1, PYTHONPATH=str(home / "other"))
        address = f"ray://127.0.0.1:{cluster.client_port}"
        again = command("evolve", seed, "--ray", address, "--candidates", 0, "--json", env=variables, timeout=120)
        assert again.returncode == 0, again.stderr
        verdicts = {front["venue"]["target"]: front["verdicts"] for front in json.loads(again.stdout)["fronts"]}
        assert verdicts == {"sm_90": {}, "gfx942": {"correct": 4}}
        assert "is not the driver's" in again.stderr
        sql = "SELECT target, count(*) FROM results JOIN contests ON contest = id GROUP BY 1 ORDER BY 1"
        assert stored(sql) == [("gfx942", 4), ("sm_90", 4)]

        listing = f"import ray; ray.init({cluster.address!r}); print(ray._private.state.jobs())"
        jobs = subprocess.check_output([sys.executable, "-c", listing], env=variables, text=True, timeout=60)
        assert "'Entrypoint': 'warpsmith'" in jobs and SECRET not in jobs
        logs = [path for path in Path(cluster.folder.name).rglob("*") if path.is_file()]
        assert [path for path in logs if SECRET.encode() in path.read_bytes()] == []


def test_only_the_problems_own_files_and_no_secret_setting_travel(seed):
    settings = Settings(base_url=SECRET, agent_command=SECRET, sandbox=False, timeout=3)
    luggage = Luggage.pack(seed.with_name("problem.py"), settings)
    parts = {"parts/__init__.py", "parts/sizes.py", "parts/base.py"}
    assert set(map(str, luggage.files)) == {"problem.py", "table.csv", *parts}
    assert SECRET not in repr(luggage)
    assert (luggage.settings["timeout"], "sandbox" in luggage.settings) == (3, False)


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:99999", ":1"])
def test_a_bad_address(seed, address):
    with pytest.raises(warpsmith.InputError, match="is no Ray address"):
        warpsmith.evolve(seed, ray=address)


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
