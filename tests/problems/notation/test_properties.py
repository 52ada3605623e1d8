"""Random expressions, formats, patterns and knobs, against dense einsum."""

import ast
import math
import os

import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

from warpsmith.problems.notation.statement import RESERVED

EXAMPLES = int(os.environ.get("NOTATION_EXAMPLES", "80"))


def random_format(random, order):
    if not order or random.random() < 0.35:
        return "dense"
    if random.random() < 0.2:
        return "coo"
    modes = random.sample(range(order), order) if random.random() < 0.3 else range(order)
    return "".join(f"{random.choice('dss')}{mode}" for mode in modes)


def random_tree(random, orders, depth):
    """A number, a pair of a name and its indices, or an operator with its operands."""
    if depth and random.random() < 0.4 * depth + 0.05:
        return [random.choice("***+-"), *(random_tree(random, orders, depth - 1) for _ in range(2))]
    if orders and random.random() < 0.08:
        return random.choice([2.0, 0.1])
    name = random.choice(list(orders)) if orders and random.random() < 0.15 else "ABCD"[len(orders)]
    order = orders.setdefault(name, random.choice([0, 1, 1, 2, 2, 2, 2, 3, 3]))
    return name, "".join(random.sample("ijkl"[: random.choice([3, 3, 4])], order))


def spell(tree):
    match tree:
        case [operator, left, right]:
            return f"({spell(left)} {operator} {spell(right)})"
        case (name, indices):
            return f"{name}({','.join(indices)})"
    return str(tree)


def indices_of(tree):
    return set(spell(tree)) & set("ijkl")


def evaluate(tree, operands, kept):
    """The value with an axis for each of i, j, k and l, summed over the indices that are not kept."""
    match tree:
        case ["*", left, right]:
            joined = kept | (indices_of(left) & indices_of(right))
            pair = evaluate(left, operands, joined), evaluate(right, operands, joined)
            value, indices = torch.einsum("ijkl,ijkl->ijkl", *pair), "ijkl"
        case [operator, left, right]:
            sign = -1 if operator == "-" else 1
            return evaluate(left, operands, kept) + sign * evaluate(right, operands, kept)
        case (name, indices):
            value = operands[name]
        case _:
            value, indices = torch.tensor(tree, dtype=torch.float64), ""
    size = dict(zip(indices, value.shape, strict=True))
    remaining = "".join(sorted(kept & set(indices)))
    value = torch.einsum(f"{indices}->{remaining}", value)
    return value.reshape([size[index] if index in remaining else 1 for index in "ijkl"])


def random_problem(random):
    orders = {}
    tree = random_tree(random, orders, 2)
    present = sorted(indices_of(tree))
    target = "".join(random.sample(present, random.randint(0, min(3, len(present)))))
    formats = {name: random_format(random, order) for name, order in (orders | {"R": len(target)}).items()}
    return tree, target, formats


def random_case(random, statement):
    case = {size: random.choice([1, 2, 3, 4, 5, 7]) for size in statement.size_variables}
    unshared = [size for size in case if list(statement.size.values()).count(size) == 1]
    if random.random() < 0.3 and unshared:
        case[random.choice(unshared)] = 37  # more than the narrowest vector, and than one round of a search
    for tensor in statement.operands:
        if tensor.sparse:
            cells = math.prod(case[size] for size in tensor.stored_shape[: tensor.format.sparse_depth])
            case[f"{tensor.name}_nnz"] = math.ceil(cells * random.choice([0, 0.1, 0.3, 0.3, 0.6, 0.6, 1]))
            case["structure"] = random.choice(["uniform", "banded", "powerlaw"])
    return case


def variables(source):
    """What generated code assigns, outside the pasted helpers, whose variables are their own."""
    for function in ast.parse(source).body:
        if getattr(function, "name", "").startswith(("kernel", "keys_", "run", "reference", "make_", "with_")):
            yield from (node.id for node in ast.walk(function) if isinstance(node, ast.Name))


@settings(max_examples=EXAMPLES, deadline=None, derandomize=True, database=None)
@given(st.randoms(use_true_random=True))
def test_random_expressions_agree_with_einsum(build, random):
    tree, target, formats = random_problem(random)
    expr = f"{spell(('R', target))} = {spell(tree)}"
    note(f"{expr!r}, {formats}")
    generated = build(expr, formats, dtype="float64")
    case = random_case(random, generated.statement)
    knobs = {name: random.choice(choices) for name, choices in generated.knobs.items()}
    knobs["CHUNK"] = random.choice([8, 32, knobs["CHUNK"]])  # tiny tensors must span programs too
    note(f"{case}, {knobs}")

    inputs = generated.inputs(case)
    full = evaluate(tree, generated.dense_operands(case, inputs), set(target))
    expected = torch.einsum(f"ijkl->{target}", full)
    reference = generated.problem.reference(*inputs)
    torch.testing.assert_close(generated.dense_result(case, inputs, reference), expected)
    torch.testing.assert_close(generated.run(inputs, **knobs), reference)
    for baseline in getattr(generated.problem, "BASELINES", {}).values():
        torch.testing.assert_close(baseline(*inputs), reference)

    for name in getattr(generated.problem, "MAY_HOLD_NAN", []):
        spoiled = inputs[generated.statement.parameters.index(name)]
        spoiled[tuple(map(random.randrange, spoiled.shape))] = torch.nan
        torch.testing.assert_close(generated.run(inputs, **knobs), generated.problem.reference(*inputs), equal_nan=True)

    for name in ("problem.py", "seed.py"):
        bare = {variable for variable in variables(generated.files[name]) if "_" not in variable}
        assert bare <= RESERVED | set("ABCDRijkl")
