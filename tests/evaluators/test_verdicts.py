import pytest
from zoo import SPECIMENS


@pytest.mark.parametrize("specimen", SPECIMENS, ids=lambda specimen: specimen.name)
def test_verdict(specimen, device, evaluators):
    if specimen.only not in (None, device):
        pytest.skip(f"it shows on the {specimen.only} alone")
    evaluator = evaluators(specimen.problem, device)
    result = evaluator.check(specimen.source)
    assert result.verdict in specimen.verdicts.split(), result.reason
    assert specimen.says in result.reason
    assert not evaluator.warnings
