import pytest

from warpsmith import targets
from warpsmith.evaluators.doctor import other_users
from warpsmith.evaluators.messages import Gpu


@pytest.mark.parametrize(
    ("answer", "status"), [("0, 4", "ok"), ("0, 30000", "note"), ("87, 900", "fault"), ("[N/A], [N/A]", "note")]
)
def test_notices_other_users_of_the_gpu(tmp_path, monkeypatch, answer, status):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert other_users(Gpu(target=targets.find("sm_90"), uuid="0", peak_bytes_per_second=1)).status == status
