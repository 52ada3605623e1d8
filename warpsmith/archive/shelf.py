"""One problem's results at one venue: what a search reads and writes."""

import json
import random
import re
import time
from collections import Counter
from collections.abc import Sequence

from warpsmith.archive.database import Database
from warpsmith.records import Z95, Candidate, Entry, Exchange, Measurement, Ratio, Result, Verdict, digest
from warpsmith.targets import Target

CANDIDATE = ("problem", "source", "agent", "parent", "other_parent", "note", "family")
MEASUREMENT = ("case", "weight", "time_us", "rounds", "memory_us", "compute_us", "wall_us", "baseline_wall_us")
ACCEPTED = "('correct', 'unchecked')"
MOST_ELITES = 32
MOST_CARRIED_OVER = 16


def _compiler(toolchain: str) -> list[str]:
    """Without PyTorch's version and mode, in which a laptop often differs from the GPU's host."""
    return [part for part in re.split("[,;] ", toolchain) if not part.startswith("torch")]


def read_candidate(database: Database, id: str) -> Candidate:
    [row] = database.query(f"SELECT {', '.join(CANDIDATE)} FROM candidates WHERE id = ?", id)
    return Candidate(**dict(zip(CANDIDATE, row, strict=True)))


def read_exchanges(database: Database, where: str, *values: object) -> list[tuple[str, Exchange]]:
    names = list(Exchange.model_fields)
    rows = database.query(f"SELECT problem, {', '.join(names)} FROM exchanges WHERE {where}", *values)
    return [(problem, Exchange(**dict(zip(names, row, strict=True)))) for problem, *row in rows]


class Shelf:
    def __init__(self, database: Database, contest: int, problem: str) -> None:
        self.database, self.contest, self.problem = database, contest, problem

    def setting(self) -> tuple[str, Target]:
        """The problem's source and the device's facts, as they were for this contest."""
        [(source, facts)] = self.database.query("SELECT problem_source, facts FROM contests WHERE id = ?", self.contest)
        return source, Target.model_validate_json(facts)

    def id_for(self, source: str) -> str:
        return digest(self.problem, source)

    def add(self, candidate: Candidate) -> bool:
        """Stores a candidate ahead of its result. False if the archive has it already."""
        fields = candidate.model_dump()
        return bool(self.database.insert("candidates", "IGNORE", id=candidate.id, created=time.time(), **fields))

    def record(self, candidate: Candidate, result: Result, *, crowned: bool = False) -> None:
        database, key = self.database, {"candidate": candidate.id, "contest": self.contest}
        speedup = result.speedup
        with database.transaction():
            self.add(candidate)
            earlier = database.query(
                "DELETE FROM results WHERE candidate = ? AND contest = ? RETURNING finished", *key.values()
            )
            database.insert(
                "results",
                **key,
                verdict=result.verdict.value,
                standing=result.standing,
                fingerprint=result.fingerprint,
                time_us=result.time_us,
                speedup=speedup and speedup.value,
                speedup_error=speedup and speedup.error,
                finished=earlier[0][0] if earlier else time.time(),
                evidence=result.model_dump_json(exclude={"measurements"}),
            )
            for position, case in enumerate(result.measurements):
                flat = {"speedup": case.speedup.value, "baselines_us": json.dumps(case.baselines_us)}
                fields = case.model_dump() | flat
                database.insert("measurements", **key, position=position, speedup_error=case.speedup.error, **fields)
            if crowned:
                database.query("UPDATE contests SET champion = ? WHERE id = ?", candidate.id, self.contest)
            if not result.verdict.rejected:
                self._promote(candidate, result, crowned)
            elif earlier:
                database.query("DELETE FROM elites WHERE candidate = ? AND contest = ?", *key.values())

    def crown(self, challenger: Entry, deposed: Entry | None) -> bool:
        """Records both, unless another champion than `deposed` has been crowned meanwhile."""
        with self.database.transaction():
            [(reigning,)] = self.database.query("SELECT champion FROM contests WHERE id = ?", self.contest)
            if reigning != (deposed and deposed.id):
                return False
            if deposed:
                self._recall(challenger, deposed)
                self.record(deposed.candidate, deposed.result)
            self.record(challenger.candidate, challenger.result, crowned=True)
        return True

    def _recall(self, challenger: Entry, deposed: Entry) -> None:
        """A lead on a case needs a new audit if the deposed champion's time there has drifted by as much."""
        before = self.result(deposed.id)
        assert before
        cases = zip(challenger.result.measurements, deposed.result.measurements, before.measurements, strict=True)
        bars = [
            (new, new.model_copy(update={"time_us": new.time_us * was.time_us / now.time_us}))
            for new, now, was in cases
        ]
        sql = """SELECT candidate FROM results
            WHERE contest = ? AND verdict = 'correct' AND standing = 'confirmed' AND candidate != ?"""
        for rival in self._entries(sql, self.contest, deposed.id):
            pairs = zip(rival.result.measurements, bars, strict=False)
            if any(own.beats(now) and not own.beats(then) for own, (now, then) in pairs):
                self.record(rival.candidate, rival.result.model_copy(update={"standing": "screened"}))

    def _promote(self, candidate: Candidate, result: Result, crowned: bool) -> None:
        """Keeps the best of each structure and of each case. A case's score is only compared within the case."""
        overall = result.speedup.low if result.speedup else 0.0
        niches = {f"family {candidate.family}": overall}
        niches |= {f"case {case.case}": case.speedup.low for case in result.measurements}
        for niche, score in niches.items():
            self.database.query(
                """INSERT INTO elites VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
                SET candidate = excluded.candidate, score = excluded.score WHERE excluded.score > score OR ?""",
                *(self.contest, niche, candidate.id, score, crowned and niche.startswith("family")),
            )

    def result(self, id: str) -> Result | None:
        with self.database.transaction("DEFERRED"):
            found = self.database.query(
                "SELECT evidence FROM results WHERE candidate = ? AND contest = ?", id, self.contest
            )
            columns = ", ".join(f'"{name}"' for name in (*MEASUREMENT, "speedup", "speedup_error", "baselines_us"))
            sql = f"SELECT {columns} FROM measurements WHERE candidate = ? AND contest = ? ORDER BY position"
            rows = self.database.query(sql, id, self.contest)
        measurements = [
            Measurement(
                **dict(zip(MEASUREMENT, fields, strict=True)),
                speedup=Ratio(value=value, error=error),
                baselines_us=json.loads(baselines),
            )
            for *fields, value, error, baselines in rows
        ]
        return (
            Result.model_validate_json(found[0][0]).model_copy(update={"measurements": measurements}) if found else None
        )

    def entry(self, id: str) -> Entry | None:
        result = self.result(id)
        return Entry(candidate=read_candidate(self.database, id), result=result) if result else None

    def _entries(self, sql: str, *values: object) -> list[Entry]:
        return [entry for (id,) in self.database.query(sql, *values) if id and (entry := self.entry(id))]

    def champion(self) -> Entry | None:
        return next(iter(self._entries("SELECT champion FROM contests WHERE id = ?", self.contest)), None)

    def twin(self, fingerprint: str) -> Entry | None:
        """Only a correct one counts, since a rejection may be due to Python that the twin does not share."""
        sql = """SELECT candidate FROM results INDEXED BY results_by_fingerprint
            WHERE contest = ? AND fingerprint = ? AND verdict = 'correct' ORDER BY finished LIMIT 1"""
        return next(iter(self._entries(sql, self.contest, fingerprint)), None)

    def specialist(self, positions: Sequence[int]) -> Entry | None:
        """Of those that were only screened, the one that seems to beat all audited ones by most on one of the cases.

        Twins share their fate, so one of them is audited at most.
        """
        holders = """SELECT candidate FROM results CROSS JOIN measurements m USING (candidate, contest)
            WHERE contest = ? AND position = ? AND verdict = 'correct' AND standing = 'confirmed'
            ORDER BY m.speedup DESC LIMIT 1"""
        claimants = f"""SELECT candidate FROM measurements m CROSS JOIN results r USING (candidate, contest)
            WHERE contest = ? AND position = ? AND m.speedup > ? AND verdict = 'correct' AND standing = 'screened'
            AND NOT EXISTS (SELECT 1 FROM results INDEXED BY results_by_fingerprint
                WHERE (contest, fingerprint) = (r.contest, r.fingerprint) AND standing != 'screened')
            ORDER BY m.speedup * (1 - {Z95} * m.speedup_error) DESC LIMIT 1"""
        best, most = None, 1.0
        for at in positions:
            for holder in self._entries(holders, self.contest, at):
                held = holder.result.measurements[at]
                for claimant in self._entries(claimants, self.contest, at, held.speedup.value):
                    claimed = claimant.result.measurements[at]
                    if claimed.beats(held) and (gain := claimed.speedup.low / held.speedup.value) > most:
                        best, most = claimant, gain
        return best

    def known(self, id: str) -> Entry:
        """With its result here, or else with one for the same problem and target from another machine."""
        sql = f"""SELECT contest, verdict, contests.toolchain, here.toolchain
            FROM results JOIN contests ON contests.id = contest JOIN contests AS here ON here.id = ?
            WHERE candidate = ? AND (contests.digest, contests.target) = (here.digest, here.target)
            ORDER BY contest != here.id, verdict IN {ACCEPTED}, speedup IS NULL"""
        for contest, verdict, theirs, ours in self.database.query(sql, self.contest, id):
            binding = verdict != Verdict.COMPILE_ERROR or _compiler(theirs) == _compiler(ours)
            if binding and (entry := Shelf(self.database, contest, self.problem).entry(id)):
                return entry
        return Entry(candidate=read_candidate(self.database, id), result=Result(verdict=Verdict.UNCHECKED))

    def stranded(self) -> Entry | None:
        """Another device's champion that does not compile here, and that nobody has tried to port."""
        sql = """SELECT candidate FROM contests JOIN results ON candidate = champion AND contest = ?
            WHERE problem = ? AND verdict = 'compile_error'
            AND champion NOT IN (SELECT parent FROM exchanges WHERE role = 'port')"""
        return next(iter(self._entries(sql, self.contest, self.problem)), None)

    def best_of(self, family: str) -> Entry | None:
        sql = "SELECT candidate FROM elites WHERE contest = ? AND niche = ?"
        return next(iter(self._entries(sql, self.contest, f"family {family}")), None)

    def elites(self) -> list[str]:
        """The champion, the best of each other structure in order, then the best of each case."""
        best = self.database.query(
            """SELECT candidate FROM elites INDEXED BY elites_by_score WHERE contest = ? AND niche LIKE 'family %'
            ORDER BY score DESC LIMIT ?""",
            *(self.contest, MOST_ELITES),
        )
        champion = self.database.query("SELECT champion FROM contests WHERE id = ? AND champion NOT NULL", self.contest)
        cases = self.database.query(
            "SELECT candidate FROM elites WHERE contest = ? AND niche GLOB 'case *'", self.contest
        )
        return list(dict.fromkeys(id for (id,) in champion + best + cases))

    def parents(self, chance: random.Random) -> list[str]:
        """The elites in a random order, in which the n-th best comes first with odds of 1 / n²."""
        ranked = enumerate(self.elites(), 1)
        return [id for _, id in sorted((chance.expovariate(1) * rank**2, id) for rank, id in ranked)]

    def family(self, family: str, most: int) -> list[Entry]:
        """Its latest members that have a result."""
        sql = "SELECT id FROM candidates WHERE problem = ? AND family = ? ORDER BY created DESC LIMIT ?"
        return self._entries(sql, self.problem, family, most)

    def edits(self, most: int) -> list[Entry]:
        """The latest candidates that are more than new knob values."""
        sql = """SELECT id FROM candidates WHERE problem = ? AND agent NOT IN ('tuner', 'random') AND parent NOT NULL
            ORDER BY created DESC LIMIT ?"""
        return [self.known(id) for (id,) in self.database.query(sql, self.problem, most)]

    def backlog(self) -> list[Candidate]:
        """What awaits a result here: the best that were timed elsewhere, then all that nobody has timed."""
        rows = self.database.query(
            f"""SELECT c.id, max(r.speedup) AS best FROM candidates c
            LEFT JOIN results r ON r.candidate = c.id LEFT JOIN contests k ON k.id = r.contest
            JOIN contests here ON here.id = ?
            WHERE c.problem = ? AND NOT EXISTS (SELECT 1 FROM results WHERE candidate = c.id AND contest = here.id)
            GROUP BY c.id
            HAVING NOT total(r.verdict NOT IN {ACCEPTED} AND k.target = here.target AND k.digest = here.digest
                    AND (r.verdict != 'compile_error' OR k.toolchain = here.toolchain))
                AND (count(r.verdict) = 0 OR total(r.verdict IN {ACCEPTED}) OR c.parent IS NULL)
            ORDER BY max(k.champion = c.id) DESC, best DESC, c.created""",
            *(self.contest, self.problem),
        )
        timed = [id for id, best in rows if best][:MOST_CARRIED_OVER]
        return [read_candidate(self.database, id) for id in timed + [id for id, best in rows if not best]]

    def verdicts(self) -> Counter[Verdict]:
        rows = self.database.query("SELECT verdict, count(*) FROM results WHERE contest = ? GROUP BY 1", self.contest)
        return Counter({Verdict(verdict): count for verdict, count in rows})

    def latest_answered(self, author: str) -> Exchange | None:
        where = "problem = ? AND author = ? AND reply NOT NULL ORDER BY created DESC LIMIT 1"
        return next((found for _, found in read_exchanges(self.database, where, self.problem, author)), None)

    def log(self, exchange: Exchange) -> int:
        """Stores an exchange, or replaces the one with its id."""
        fields = exchange.model_dump() | {"problem": self.problem, "created": time.time()}
        [(number, *_)] = self.database.insert("exchanges", "REPLACE", **fields)
        return int(number)
