import pytest

from warpsmith.errors import InputError
from warpsmith.problems.notation import generate

SPMV = "y(i) = A(i,j) * x(j)"


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("y(i) = A(i,j * x(j)", "expected ')' or ',', at column 14: y(i) = A(i,j <HERE> * x(j)"),
        ("y(i) = A(i,j) *", "expected a name, a number, '(' or '-', at column 16: y(i) = A(i,j) * <HERE>"),
        ("y(i) = A(i,j) x(j)", "expected '*', '+', '-' or the end, at column 15: y(i) = A(i,j) <HERE> x(j)"),
        ("y(i) = x(i) / 2", "expected '*', '+', '-' or the end, at column 13: y(i) = x(i) <HERE> / 2"),
        ("y(i) += x(i)", "expected '=', at column 6: y(i) <HERE> += x(i)"),
        ("y(i) = x(0)", "expected a name or ')', at column 10: y(i) = x( <HERE> 0)"),
        ("", "expected a name, at column 1: <HERE>"),
        ('y = x\n"""', "expected '(', '*', '+', '-' or the end, at column 7: y = x <HERE> \"\"\""),
        ("y(i,k) = x(i)", "no operand has the index k, at column 5: y(i, <HERE> k) = x(i)"),
        ("y(i) = A(i,i)", "A repeats the index i, at column 12: y(i) = A(i, <HERE> i)"),
        ("y = A(i) * A(i,j)", "A has order 2 here but 1 before, at column 12: y = A(i) * <HERE> A(i,j)"),
        ("y = 2 * y", "y is the result, so it cannot be an operand too, at column 9: y = 2 * <HERE> y"),
        ("y = x(x)", "x names both a tensor and an index, at column 7: y = x( <HERE> x)"),
        ("y = 3", "the right side has no tensor, at column 4: y = <HERE> 3"),
        ("y = 1e999 * x", "a constant of the expression is too large for a float"),
        pytest.param("y = " + "(" * 900 + "x" + ")" * 900, "the expression is nested too deeply", id="deep"),
    ],
)
def test_malformed_expression(expr, message):
    with pytest.raises(InputError) as raised:
        generate(expr, {})
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("expr", "options", "cause"),
    [
        (SPMV, {"formats": {"A": "bsr"}}, "unknown format 'bsr' for A: use dense, csf, coo, csr"),
        (SPMV, {"formats": {"x": "csr"}}, "the format csr has order 2, but x has order 1"),
        (SPMV, {"formats": {"A": "d1s1"}}, "must name each mode from 0 to 1 once"),
        (SPMV, {"formats": {"B": "csr"}}, "a format is given for 'B', but the tensors are y, A, x"),
        ("a = x(i)", {"formats": {"a": "coo"}}, "a is a scalar"),
        (SPMV, {"dtype": "int8"}, "unknown dtype 'int8'"),
        (SPMV, {"sizes": {"k": 4}}, "a size is given for 'k', but only these take one: i, j, A"),
        (SPMV, {"sizes": {"i": 0}}, "the size of i is 0"),
        (SPMV, {"sizes": {"i": 3, "j": 3, "A": 10}}, "A has only 9 places for 10 non-zeros"),
        (SPMV, {"formats": {}, "sizes": {"i": 10**5, "j": 10**5}}, r"A \(dense, 100000 x 100000\) needs"),
        (SPMV, {"data": {"y": "y.mtx"}}, "data is given for 'y', but the operands are A, x"),
        ("y(i) = A(i,j) * A(j,i)", {"sizes": {"i": 3, "j": 4}}, "shares a mode with an index of size 3"),
        ("y = " + " * ".join(["(a + b)"] * 7), {"formats": {}}, "more than 64 terms, at column 66"),
        (
            "a = A(i,j,k) * B(i,j,k)",
            {"formats": {"A": "coo", "B": "coo"}, "sizes": dict.fromkeys("ijk", 2**22)},
            "too many places for 64-bit keys",
        ),
    ],
)
def test_bad_option(expr, options, cause):
    with pytest.raises(InputError, match=cause):
        generate(expr, **{"formats": {"A": "csr"}} | options)
