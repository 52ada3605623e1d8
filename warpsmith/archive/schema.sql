-- Format 1. docs/archive.md describes it.

CREATE TABLE problems (
    name TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    bundled INTEGER NOT NULL,
    digest TEXT NOT NULL
) STRICT;

CREATE TABLE contests (
    id INTEGER PRIMARY KEY,
    problem TEXT NOT NULL REFERENCES problems,
    digest TEXT NOT NULL,
    problem_source TEXT NOT NULL,
    target TEXT NOT NULL,
    device TEXT NOT NULL,
    toolchain TEXT NOT NULL,
    facts TEXT NOT NULL,
    champion TEXT REFERENCES candidates,
    opened REAL NOT NULL,
    UNIQUE (problem, digest, target, device, toolchain)
) STRICT;

CREATE TABLE candidates (
    id TEXT PRIMARY KEY,
    problem TEXT NOT NULL REFERENCES problems,
    agent TEXT NOT NULL,
    parent TEXT,
    other_parent TEXT,
    family TEXT NOT NULL,
    created REAL NOT NULL,
    note TEXT NOT NULL,
    source TEXT NOT NULL
) STRICT;
CREATE INDEX candidates_by_family ON candidates (problem, family, created);
CREATE INDEX candidates_by_agent ON candidates (id, agent);
CREATE INDEX structural_edits ON candidates (problem, created) WHERE agent NOT IN ('tuner', 'random');

CREATE TABLE results (
    contest INTEGER NOT NULL REFERENCES contests,
    candidate TEXT NOT NULL REFERENCES candidates,
    verdict TEXT NOT NULL,
    standing TEXT NOT NULL,
    fingerprint TEXT,
    time_us REAL,
    speedup REAL,
    speedup_error REAL,
    finished REAL NOT NULL,
    evidence TEXT NOT NULL,
    PRIMARY KEY (candidate, contest)
) STRICT;
CREATE INDEX results_by_rank ON results (contest, speedup DESC, verdict, standing, time_us, speedup_error, candidate);
CREATE INDEX results_by_fingerprint ON results (contest, fingerprint);

CREATE TABLE measurements (
    candidate TEXT NOT NULL,
    contest INTEGER NOT NULL,
    position INTEGER NOT NULL,
    "case" TEXT NOT NULL,
    weight REAL NOT NULL,
    time_us REAL NOT NULL,
    speedup REAL NOT NULL,
    speedup_error REAL NOT NULL,
    baselines_us TEXT NOT NULL,
    rounds INTEGER NOT NULL,
    memory_us REAL NOT NULL,
    compute_us REAL NOT NULL,
    wall_us REAL,
    baseline_wall_us REAL,
    PRIMARY KEY (candidate, contest, position),
    FOREIGN KEY (candidate, contest) REFERENCES results ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

CREATE TABLE elites (
    contest INTEGER NOT NULL REFERENCES contests,
    niche TEXT NOT NULL,
    candidate TEXT NOT NULL REFERENCES candidates,
    score REAL NOT NULL,
    PRIMARY KEY (contest, niche)
) STRICT, WITHOUT ROWID;
CREATE INDEX elites_by_score ON elites (contest, score DESC);

CREATE TABLE exchanges (
    id INTEGER PRIMARY KEY,
    problem TEXT NOT NULL REFERENCES problems,
    role TEXT NOT NULL,
    author TEXT NOT NULL,
    parent TEXT NOT NULL,
    other_parent TEXT,
    candidate TEXT,
    created REAL NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    fault TEXT NOT NULL,
    draft TEXT,
    prompt TEXT NOT NULL,
    reply TEXT
) STRICT;
CREATE INDEX exchanges_by_candidate ON exchanges (candidate);
