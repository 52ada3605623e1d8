import planner

from warpsmith import seeds, targets
from warpsmith.agents import knobs
from warpsmith.archive import Archive
from warpsmith.importer.kernels import read_kernel
from warpsmith.problems.files import read_problem
from warpsmith.records import Candidate, Measurement, Ratio, Result, Venue, Verdict


def test_each_case_is_held_against_its_own_best_knobs(tmp_path, capsys):
    path, facts = seeds.locate("cumsum"), {"weight": 1, "baselines_us": {"eager": 1}, "rounds": 6, "compute_us": 0}
    seed = read_kernel(path)
    times = {
        seed: (100, 100),
        knobs.assign(seed, {"TILE_SCALE": "2"}): (81, 200),
        knobs.assign(seed, {"WARP_SCALE": "2"}): (90, 101),
        f"{seed}REWRITTEN = True\n": (1, 1),
    }
    with Archive(tmp_path / "a.db", create=True) as archive:
        venue = Venue(target="sm_90", device="A GPU", toolchain="tools")
        shelf = archive.open_shelf(read_problem(path.parent), venue, targets.find("sm_90"))
        for source, pair in times.items():
            cases = [
                Measurement(case=case, time_us=time, speedup=Ratio(value=200 / time), memory_us=50, **facts)
                for case, time in zip("ab", pair, strict=True)
            ]
            candidate = Candidate(problem="cumsum", source=source, agent="tuner", family=knobs.family(source))
            shelf.record(candidate, Result(verdict=Verdict.CORRECT, standing="screened", measurements=cases))
        planner.report(archive)
    printed = capsys.readouterr().out
    assert "| cumsum | a | 100.0 | 81.0 | 81.0% | 2.00 | 50% | 2 | TILE_SCALE=2 |" in printed
    assert "over 2 cases: 90.0%" in printed
    assert "Left out, for want of a timed seed or variant: embedding_bag" in printed
