import pytest
from samples import KERNEL

from warpsmith.problems.files import read_kernel


@pytest.mark.parametrize(
    "saved",
    [
        KERNEL.replace("\n", "\r\n"),
        KERNEL.replace("\n", "\r"),
        f"\ufeff{KERNEL}",
        KERNEL.replace("    ", "\t"),
        KERNEL.rstrip(),
    ],
    ids=["crlf", "cr", "bom", "tabs", "no last newline"],
)
def test_a_kernel_is_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "my kernel.py").write_bytes(saved.encode())
    assert read_kernel(path) == KERNEL
