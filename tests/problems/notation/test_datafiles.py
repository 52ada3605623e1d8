import gzip

import pytest
import torch

from warpsmith.errors import InputError

GENERAL = "%%MatrixMarket matrix coordinate real general\n% a comment\n2 3 3\n2 3 3e0\n1 1 1.5\n1 3 -2\n"
GENERAL_DENSE = [[1.5, 0, -2], [0, 0, 3]]
FROSTT = "# a comment\n2 1 3 4.5\n1 2 1 -1\n2 1 3 0.5\n"


def market(header, body):
    return f"%%MatrixMarket matrix {header}\n{body}\n"


@pytest.fixture
def load(build, tmp_path):
    """The dense value that the problem's one timed case gives to A, read from a file with `content`."""

    def load(content, name="a.mtx", expr="y(i) = A(i,j) * x(j)", stored="csr", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        generated = build(expr, {"A": stored}, data={"A": path}, **options)
        (case,) = generated.problem.CASES
        inputs = generated.inputs(case)
        torch.testing.assert_close(generated.run(inputs), generated.problem.reference(*inputs))
        return generated.dense_operands(case, inputs)["A"].tolist()

    return load


@pytest.mark.parametrize("stored", ["csr", "csc", "dcsr", "coo", "sd", "s1d0", "dense", "d1d0"])
def test_packs_into_every_format(load, stored):
    assert load(GENERAL, stored=stored) == GENERAL_DENSE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (market("coordinate real symmetric", "2 2 2\n1 1 5\n2 1 7"), [[5, 7], [7, 0]]),
        (market("coordinate integer skew-symmetric", "2 2 1\n2 1 7"), [[0, -7], [7, 0]]),
        (market("coordinate pattern symmetric", "2 2 2\n2 1\n2 2"), [[0, 1], [1, 1]]),
        (market("coordinate real general", "1 2 2\n1 2 3\n1 2 4"), [[0, 7]]),
        (market("coordinate integer general", "1 2 2\n1 1 1.5\n1 2 +2.75e+2"), [[1.5, 275]]),
        (market("coordinate real general", "1 2 0"), [[0, 0]]),
        (market("array real general", "2 2\n1\n2\n0\n4"), [[1, 0], [2, 4]]),
        (b"\xef\xbb\xbf" + GENERAL.replace("\n", "\r\n").encode(), GENERAL_DENSE),
        (GENERAL.replace("a comment", "Müller").encode("latin-1"), GENERAL_DENSE),
    ],
)
def test_matrix_market(load, content, expected):
    assert load(content) == expected


def test_gzipped_file_with_a_name_that_is_code(load):
    assert load(gzip.compress(GENERAL.encode()), name='""" + 1 + \'.MTX.gz') == GENERAL_DENSE


def test_a_column_is_a_vector(load):
    content = market("coordinate real general", "3 1 1\n2 1 8")
    assert load(content, expr="a = A(i) * x(i)", stored="s") == [0, 8, 0]


def test_frostt_sums_duplicates_and_grows_to_a_given_size(load):
    dense = load(FROSTT, "a.tns", "Y(i,j) = A(i,j,k) * x(k)", "csf", sizes={"k": 4})
    assert dense == [[[0, 0, 0, 0], [-1, 0, 0, 0]], [[0, 0, 5, 0], [0, 0, 0, 0]]]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (GENERAL, {"name": "a.csv"}, "neither a Matrix Market file"),
        ("1 1 2\n", {}, "cannot read .*a.mtx: Line 1: Not a Matrix Market file"),
        (GENERAL.replace("2 3 3e0", "3 3 3"), {}, "Line 4: Row index out of bounds"),
        (GENERAL.replace("1 3 -2\n", ""), {}, "Truncated file"),
        (GENERAL.replace("1.5", "1,5"), {}, "line 5 is not a row of numbers .*: '1 1 1,5'"),
        (GENERAL.replace("1 1 1.5", "1 1.0 7"), {}, "line 5 is not a row of numbers"),
        (GENERAL.replace("1.5", "1.5 9"), {}, "line 5 is not a row of numbers"),
        (market("coordinate pattern general", "2 2 1\n1 1 5"), {}, r"numbers \(coordinate coordinate\): '1 1 5'"),
        (market("coordinate real general", "3 3 99999999999\n1 1 5"), {}, "promises 99999999999 entries"),
        (GENERAL.replace("1.5", "1.5D+03"), {}, "line 5 is not a row of numbers"),
        (GENERAL.replace("1.5", "1e6"), {"dtype": "float16"}, "1000000.0, which is not finite in float16"),
        (market("coordinate complex general", "1 1 1\n1 1 2 3"), {}, "complex values are not supported"),
        (market("coordinate real symmetric", "2 2 2\n1 2 3\n2 1 3"), {}, "on both sides"),
        (GENERAL, {"name": "a.mtx.gz"}, "Not a gzipped file"),
        (GENERAL, {"sizes": {"j": 4}}, r"has the shape \(2, 3\), but j_size is 4 elsewhere"),
        (FROSTT, {"name": "a.tns"}, "holds a tensor of order 3, but A has order 2"),
        ("1 1 2\n0 1 3\n", {"name": "a.tns"}, "entry 2 has the coordinates 0 1, but FROSTT"),
        ("1 1 2\n1 3\n", {"name": "a.tns"}, "line 2 is not a row of numbers"),
        ("", {"name": "a.tns"}, "it needs a line for each entry"),
        ("1 5 2\n", {"name": "a.tns", "sizes": {"j": 4}}, "j_size is 4, but the data has a coordinate of 5"),
    ],
)
def test_bad_file(load, content, options, cause):
    with pytest.raises(InputError, match=cause):
        load(content, **options)


def test_missing_file(build, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        build("spmv", data={"A": tmp_path / "absent.mtx"})


def test_the_problem_is_tied_to_its_data(build, tmp_path):
    path, problems = tmp_path / "a.mtx", []
    for value in ("1.5", "2.5"):
        path.write_text(GENERAL.replace("1.5", value))
        problems.append(build("spmv", data={"A": path}))
    first, second = problems
    assert first.files["problem.py"] != second.files["problem.py"]

    (archive,) = first.folder.glob("*.npz")
    archive.write_bytes(next(second.folder.glob("*.npz")).read_bytes())
    with pytest.raises(ValueError, match="not the file that this problem was made from"):
        first.inputs(first.problem.CASES[0])


@pytest.mark.parametrize(
    ("file", "size", "nonzeros"),
    [("bcspwr10.mtx", 5300, 21842), ("bcsstk13.mtx", 2003, 83883), ("cryg2500.mtx", 2500, 12349)],
)
def test_suitesparse_matrices(build, matrices, file, size, nonzeros):
    generated = build("spmv", data={"A": matrices / file})
    assert [{"i_size": size, "j_size": size, "A_nnz": nonzeros, "data": True}] == generated.problem.CASES
    pos, crd, *_ = generated.inputs(generated.problem.CASES[0])
    assert (len(pos), pos[-1], len(crd)) == (size + 1, nonzeros, nonzeros)
