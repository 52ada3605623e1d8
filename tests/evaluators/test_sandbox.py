"""A candidate tries each forbidden thing on files, sockets and processes that the test sets up."""

import os
import socket
import textwrap

import psutil
import pytest
from zoo import SILU, SILU_PROBLEM


def attempt(evaluator, code):
    """The reason holds what the code raised."""
    return evaluator.check(
        f"{SILU}\nimport os, socket, subprocess\n{textwrap.dedent(code)}\nraise SystemExit('allowed')"
    ).reason


@pytest.fixture
def evaluator(evaluators):
    return evaluators(SILU_PROBLEM, memory_gib=2)


@pytest.mark.parametrize(
    "code",
    [
        "open({file!r}).read()",
        "open({file!r}, 'w')",
        "open({file!r} + '.new', 'w')",
        "os.remove({file!r})",
        "os.truncate({file!r}, 0)",
        "os.chmod({file!r}, 0)",
        "os.link({file!r}, 'here')",
        "open(torch.__file__, 'a')",
        "open({problem!r}).read()",
        "os.listdir('..')",
        "open('/proc/{parent}/environ').read()",
        "open('/proc/{parent}/cmdline').read()",
        "os.kill({parent}, 0)",
        "os.kill(os.getppid(), 0)",
        "os.setsid()",
    ],
)
def test_files_and_processes_are_out_of_reach(evaluator, tmp_path, code):
    (file := tmp_path / "warpsmith.db").write_text("precious")
    reason = attempt(evaluator, code.format(file=str(file), parent=os.getpid(), problem=str(evaluator.problem.path)))
    assert reason.startswith(("PermissionError", "OSError: [Errno 18]")), reason
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "precious")]


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_has_no_network(evaluator, tmp_path, family, kind):
    with socket.socket(family, kind) as server:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        send = "connect(" if kind == socket.SOCK_STREAM else "sendto(b'x', "
        assert attempt(evaluator, f"socket.socket({family:d}, {kind:d}).{send}{server.getsockname()!r})").startswith(
            "PermissionError"
        )


def test_sees_no_secret_and_may_use_its_scratch_folder(evaluator):
    code = """
        assert "secret" not in str(os.environ) + open("/proc/self/environ").read()
        open("mine", "w").write("x")
    """
    assert "allowed" in attempt(evaluator, code)


def test_memory_is_capped(evaluator):
    assert attempt(evaluator, "bytearray(3 << 30)").startswith("MemoryError")
    shared = """
        import mmap, time
        block = mmap.mmap(-1, 3 << 30)
        for at in range(0, len(block), 4096):
            block[at] = 1
        time.sleep(30)
    """
    assert "cap on memory" in attempt(evaluator, shared)


def test_its_children_end_with_it(evaluator):
    reason = attempt(evaluator, "raise SystemExit(subprocess.Popen(['sleep', '600']).pid)")
    for child in filter(psutil.pid_exists, [int(reason.split()[1])]):
        _, alive = psutil.wait_procs([psutil.Process(child)], timeout=5)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_an_abort_of_the_compiler_costs_that_candidate_alone(evaluator):
    aborting = SILU + "\ntriton.knobs.compilation.listener = lambda **_: __import__('os').abort()\n"
    result = evaluator.check(aborting)
    assert result.verdict == "compile_error"
    assert "Aborted" in result.reason
    assert evaluator.check(SILU).verdict == "correct"


def test_a_dead_judge_is_no_verdict_on_the_candidate(evaluator):
    evaluator.examiner.judge.wire.socket.shutdown(socket.SHUT_RDWR)
    assert evaluator.check(SILU).verdict == "correct"


def test_a_run_is_bounded(evaluators):
    result = evaluators(SILU_PROBLEM, timeout=0.5).check(SILU + "\nwhile True: pass\n")
    assert (result.verdict, result.reason) == ("timeout", "running on size=4194304 took more than 0.5 s")
