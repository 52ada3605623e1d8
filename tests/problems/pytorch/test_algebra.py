import ast
import random

import pytest

from warpsmith.problems.pytorch.algebra import Algebra, expression

ALGEBRA = Algebra([{"h": 64, "w": 32}, {"h": 5, "w": 7}])


@pytest.mark.parametrize(
    ("given", "tidy"),
    [
        ("x0 + 4*x1 + (-2)*h*x1 + (-2)*w*x1 + h*w*x1", "x0 + x1 * ((h - 2) * (w - 2))"),
        ("(1) * ((1) >= (w // 2)) + (w // 2) * ((w // 2) > (1))", "w // 2"),
        ("(9) * ((9) >= (w)) + (w) * ((w) > (9))", "max(9, w)"),
        ("triton_helpers.div_floor_integer((-2) + w, 4)", "(w - 2) // 4"),
    ],
)
def test_indices_are_factored(given, tidy):
    assert ast.unparse(ALGEBRA.tidy(ALGEBRA.visit(expression(given)))) == tidy


def test_tidying_keeps_the_value():
    chance = random.Random(0)

    def term(depth):
        if not depth:
            return chance.choice(["h", "w", "x0", "x1", "3", "(-2)"])
        operator = chance.choice(["+", "-", "*", "*", "//", "%"])
        return f"({term(depth - 1)} {operator} {chance.choice('hw5') if operator in '//%' else term(depth - 1)})"

    for text in (term(3) for _ in range(60)):
        values = {name: chance.randrange(1, 50) for name in ("h", "w", "x0", "x1")}
        assert eval(ast.unparse(ALGEBRA.tidy(expression(text))), values) == eval(text, values), text
