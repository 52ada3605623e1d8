"""Which candidate serves which case on which device, and the evidence for that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warpsmith import evidence
from warpsmith.archive import Archive, ContestRow
from warpsmith.archive.history import History, history
from warpsmith.display import visible
from warpsmith.errors import InputError
from warpsmith.problems.survey import Survey
from warpsmith.records import Entry, Measurement, Ratio, Result, Verdict

MARGIN = 1.02  # beyond the interval, before a case goes to eager PyTorch
CLIFF = 4  # times the champion's time


@dataclass(frozen=True)
class Post:
    """One device's part of an export."""

    contest: ContestRow
    architecture: str
    processors: int
    champion: Entry
    winners: list[Entry | None]  # by measured case; None where eager PyTorch is faster
    rivals: Sequence[Entry] = ()  # those that the winners were chosen from

    @property
    def audited_with(self) -> str | None:
        result, found = self.champion.result, re.search(r"\btriton ([^,]+)", self.contest.toolchain)
        return found[1] if found and result.standing == "confirmed" and result.verdict is Verdict.CORRECT else None

    def by_arguments(self, arguments: list[str]) -> "Post":
        """Cases that differ only in their tensors' values share a winner: the champion, unless they agree."""
        pairs = list(zip(arguments, self.winners, strict=False))
        disputed = {
            mine for mine, winner in pairs if any(mine == theirs and winner != other for theirs, other in pairs)
        }
        return replace(self, winners=[self.champion if mine in disputed else winner for mine, winner in pairs])

    def without_cliffs(self) -> "Post":
        """Indices that make a kernel very slow on one case may come with the shapes of another."""

        def falls(rival: Entry) -> bool:
            pairs = zip(rival.result.measurements, self.champion.result.measurements, strict=True)
            return any(own.time_us > CLIFF * best.time_us for own, best in pairs)

        steady = [rival for rival in self.rivals if not falls(rival)]
        return replace(self, winners=_winners(self.champion, steady)) if len(steady) < len(self.rivals) else self


@dataclass(frozen=True)
class Lineup:
    chosen: History
    posts: list[Post]

    def by_arguments(self, survey: Survey) -> "Lineup":
        arguments = [example.arguments for example in survey.examples if example.timed]
        posts = [post.without_cliffs() if survey.indexed else post for post in self.posts]
        return replace(self, posts=[post.by_arguments(arguments) for post in posts])

    @property
    def kernels(self) -> dict[str, str]:
        """Sources by id, the chosen one first."""
        used = [entry for post in self.posts for entry in post.winners or [post.champion] if entry]
        return {self.chosen.id: self.chosen.candidate.source} | {entry.id: entry.candidate.source for entry in used}


def _post(archive: Archive, contest: ContestRow, champion: Entry, winners: list[Entry | None]) -> Post:
    target = archive.shelf(contest).setting()[1]
    architecture = f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)
    return Post(contest, architecture, target.processors, champion, winners)


def _latest_by_device(contests: list[ContestRow]) -> list[ContestRow]:
    by_device: dict[tuple[str, str], ContestRow] = {}
    for contest in sorted(contests, key=lambda contest: -contest.opened):
        by_device.setdefault((contest.target, contest.device), contest)
    return list(by_device.values())


def _eager_is_faster(case: Measurement) -> bool:
    eager_us = case.baselines_us.get("eager")
    return eager_us is not None and Ratio(value=eager_us / case.time_us, error=case.speedup.error).high * MARGIN < 1


def _winner(at: int, champion: Entry, rivals: list[Entry]) -> Entry | None:
    faster = [rival for rival in rivals if rival.result.measurements[at].beats(champion.result.measurements[at])]
    best = max(faster, key=lambda rival: rival.result.measurements[at].speedup.low, default=champion)
    return None if _eager_is_faster(best.result.measurements[at]) else best


def _winners(champion: Entry, rivals: list[Entry]) -> list[Entry | None]:
    return [_winner(at, champion, rivals) for at in range(len(champion.result.measurements))]


def _audited(archive: Archive, contest: ContestRow, peers: list[ContestRow]) -> list[Entry]:
    """Those that no device of this target has rejected."""
    sql = "SELECT candidate FROM results WHERE contest = ? AND standing = 'confirmed' AND verdict = 'correct'"
    shelves = [archive.shelf(peer) for peer in peers if peer.target == contest.target]
    return [
        entry
        for (id,) in archive.database.query(f"{sql} ORDER BY candidate", contest.id)
        if not any((result := shelf.result(id)) and result.verdict.rejected for shelf in shelves)
        and (entry := archive.shelf(contest).entry(id))
        and entry.result.measurements
    ]


def post_of(archive: Archive, contest: ContestRow, peers: list[ContestRow]) -> Post:
    """Of a contest that has a champion. What one of its `peers` has rejected wins no case."""
    champion = archive.shelf(contest).champion()
    assert champion
    rivals = _audited(archive, contest, peers)
    return replace(_post(archive, contest, champion, _winners(champion, rivals)), rivals=rivals)


def _of_problem(archive: Archive, problem: str, target: str | None) -> Lineup:
    contests = archive.contests(problem, target)
    current = [contest for contest in contests if contest.current]
    crowned = _latest_by_device([contest for contest in current if contest.champion])
    posts = [post_of(archive, contest, current) for contest in crowned]
    if not posts:
        changed = " since the problem changed" if any(contest.champion for contest in contests) else ""
        raise InputError(
            f"no candidate of {problem} has been measured{changed}; run `evolve` on a GPU, "
            "or export an unmeasured one by its id from `leaderboard`"
        )
    return Lineup(history(archive, posts[0].champion.id), posts)


def _of_candidate(archive: Archive, chosen: History, target: str | None) -> Lineup:
    for appearance in chosen.appearances:
        result = appearance.result
        if result.verdict.rejected and not appearance.stale and target in (None, appearance.venue.target):
            hint = "" if len(chosen.appearances) == 1 else " (--target names another one)"
            raise InputError(f"{chosen.id} was rejected as {result.verdict} for {appearance.venue.target}{hint}")
    contests, posts = archive.contests(chosen.candidate.problem, target), []
    entered = [contest for contest in contests if archive.shelf(contest).result(chosen.id)]
    held = [contest for contest in entered if contest.current]
    for contest in _latest_by_device(held or entered or contests):
        found = archive.shelf(contest).result(chosen.id) if held else None
        entry = Entry(candidate=chosen.candidate, result=found or Result(verdict=Verdict.UNCHECKED))
        posts.append(_post(archive, contest, entry, [entry] * len(entry.result.measurements)))
    return Lineup(chosen, sorted(posts, key=lambda post: not post.winners))


def choose(archive: Archive, what: str, target: str | None, *, alone: bool) -> Lineup:
    """A problem stands for the winners of all its devices, or `alone` for the champion of its latest run."""
    if what not in archive.problems() and re.fullmatch("[0-9a-f]{4,}", what):
        lineup = _of_candidate(archive, history(archive, what), target)
        if not (lineup.posts or alone):  # the file would hold a kernel that it never calls
            raise InputError(
                f"the archive has no run of {lineup.chosen.candidate.problem} for {target}; "
                f"run `evolve` with --target {target} first, or pass --bare"
            )
        return lineup
    lineup = _of_problem(archive, what, target)
    return _of_candidate(archive, lineup.chosen, lineup.posts[0].contest.target) if alone else lineup


def describe(lineup: Lineup) -> list[str]:
    chosen = lineup.chosen
    lines = [f"Problem {chosen.candidate.problem}, candidate {chosen.id}"]
    lines.append("Lineage: " + " > ".join(ancestor.agent for ancestor in chosen.lineage))
    for post in lineup.posts:
        contest, result = post.contest, post.champion.result
        lines += ["", f"{contest.device or 'No GPU'} ({contest.target}; {contest.toolchain})"]
        lines += [f"{post.champion.id}: {result.verdict}, {result.standing}; {result.reason}".rstrip("; ")]
        for at, winner in enumerate(post.winners):
            case = (winner or post.champion).result.measurements[at]
            lines.append(f"  {case.case}: {evidence.describe_case(case)}")
            if winner is None:
                lines.append("    Eager PyTorch is faster here, so the reference serves this case.")
            elif winner.id != post.champion.id:
                lines.append(
                    f"    That is {winner.id}; {post.champion.id} takes {result.measurements[at].time_us:.1f} us."
                )
    if any(post.winners for post in lineup.posts):
        lines += ["", "These are device times, with a cold L2 cache and a short rest between calls."]
    else:
        lines += ["", "Unmeasured: it has no time on any GPU for the problem as it is now."]
    return lines


def comment(lines: list[str]) -> str:
    return "".join(f"# {visible(line)}".rstrip() + "\n" for line in lines)
