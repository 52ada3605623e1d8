import shlex

import pytest
from click.shell_completion import BashComplete
from samples import candidate, open_shelf, timed

from warpsmith.cli import program


def offers(line):
    *words, typed = shlex.split(line) + [""] * line.endswith(" ")
    found = BashComplete(program, {}, "warpsmith", "_WARPSMITH_COMPLETE").get_completions(words, typed)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in found]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("evolve sof", ["softmax", "sofa.py"]),
        ("check gemm/p", ["gemm/plain"]),
        ("evolve mine", ["<file>"]),
        ("check k.py --problem gem", ["gemm"]),
        ("check k.py --target sm_9", ["sm_90"]),
        ("evolve k.py --agents r", ["rewriter", "random"]),
        ("leaderboard ", ["silu"]),
        ("leaderboard --shipped cum", ["cumsum"]),
        ("leaderboard --archive missing.db ", []),
        ("export ", ["silu", candidate().id]),
        ("show ", [candidate().id]),
        ("report -o ", ["<file>"]),
    ],
)
def test_offers(home, line, offered):
    (home / "sofa.py").touch()
    open_shelf(home)[1].record(candidate(), timed(2.0), crowned=True)
    assert offers(line) == offered
