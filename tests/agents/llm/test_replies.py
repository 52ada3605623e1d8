import pytest
from samples import KERNEL, edit

from warpsmith.agents.llm import replies
from warpsmith.limits import REPLY_BYTES

OLD, NEW = "    out = torch.empty_like(x)", "    out = x.new_empty(x.shape)"
EDITED = KERNEL.replace(OLD, NEW)
DRAFT = KERNEL.replace(OLD, "    out = None")


def fenced(source):
    return f"```python\n{source}```\n"


@pytest.mark.parametrize(
    "reply",
    [
        edit(OLD, NEW),
        edit(OLD, NEW).replace("\n", "\r\n"),
        edit(OLD, NEW).replace("\n", "\r"),
        edit(OLD + "   ", NEW),
        edit("torch.empty_like(x)", "x.new_empty(x.shape)"),
        fenced(edit(OLD, NEW)),
        edit(OLD, "    out = None") + edit("    out = None", NEW),
        fenced(EDITED),
        EDITED,
        "\ufeff" + EDITED,
        f"First:\n{fenced(DRAFT)}No, better:\n{fenced(EDITED)}Call it so:\n```python\nrun(x)\n```",
        fenced(DRAFT) + edit("    out = None", NEW),
        f"<think>{edit(OLD, 'nonsense')}</think>{edit(OLD, NEW)}",
        f"an unclosed draft ```python\n</think>\n{fenced(EDITED)}",
        "1. The file:\n" + "".join(f"   {line}\n" for line in fenced(EDITED).splitlines()),
    ],
)
def test_forms_of_a_reply(reply):
    assert replies.kernel(reply, KERNEL) == EDITED


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (edit(OLD, NEW) + edit("    no such line", "x"), "block 2 does not match"),
        (edit("", "x"), "does not match"),
        (edit("import triton", "import os\nimport os") + edit("import os", ""), "occurs 2 times"),
        (edit(OLD, NEW)[:-20], "cut off"),
        (fenced(DRAFT) + fenced(EDITED)[:-30], "cut off"),
        (f"<think>{fenced(EDITED)}", "inside its reasoning"),
        ("It is perfect.", "neither"),
        (fenced(KERNEL), "as it is"),
        (edit(OLD, "    out = ("), "syntax error"),
        (edit("def run(x):", "def walk(x):"), "no function `run`"),
        (edit("import torch", "import torch, warpsmith"), "imports warpsmith"),
        (edit("# tune: 256,", "# tune: small,"), "literal values"),
        ("x" * (REPLY_BYTES + 1), "limit of 4 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_unusable_replies_say_why(reply, cause):
    with pytest.raises(replies.Unusable, match=cause):
        replies.kernel(reply, KERNEL)


def test_a_whole_file_may_hold_a_fence():
    source = f'"""Call it so:\n\n{fenced("run(x)\n")}"""\n{EDITED}'
    assert replies.kernel(source, KERNEL) == source


def test_hypotheses():
    reply = "<think>Hypothesis: no</think>\n**Hypothesis:** one\n2. Hypothesis 2: two\n- hypothesis: three"
    assert replies.hypotheses(reply) == ["one", "two", "three"]


@pytest.mark.parametrize(("ours", "theirs"), [("\t", "    "), ("    ", "\t"), ("\t", "\t")])
def test_tabs_match_spaces(ours, theirs):
    old, new = "    return out", "    if x.numel():\n        pass\n    return out"
    edited = replies.kernel(edit(old, new).replace("    ", theirs), KERNEL.replace("    ", ours))
    assert edited == KERNEL.replace(old, new)
