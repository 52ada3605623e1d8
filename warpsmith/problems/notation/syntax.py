"""Parses an assignment in tensor index notation and multiplies it out into a sum of products."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from warpsmith.errors import InputError

MAX_TERMS = 64

_GRAMMAR = r"""
    assignment: access "=" sum
    sum: (product | signed) signed*
    signed: SIGN product
    product: atom ("*" (atom | negative))*
    negative: "-" atom
    ?atom: access | NUMBER -> number | "(" sum ")"
    access: NAME ("(" (NAME ("," NAME)*)? ")")?
    SIGN: "+" | "-"
    NAME: /[A-Za-z][A-Za-z0-9_]*/
    %import common.NUMBER
    %ignore /\s+/
"""
_TOKENS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "LPAR": "'('",
    "RPAR": "')'",
    "COMMA": "','",
    "EQUAL": "'='",
    "STAR": "'*'",
    "SIGN": "'+', '-'",
    "MINUS": "'-'",
    "$END": "the end",
}


@dataclass(frozen=True)
class Use:
    """A tensor with its indices. The tokens know their place in the text."""

    name: Token
    indices: tuple[Token, ...]


@dataclass(frozen=True)
class Product:
    coefficient: float
    uses: tuple[Use, ...]
    summed: frozenset[str]


@dataclass(frozen=True)
class Assignment:
    text: str
    target: Use
    products: tuple[Product, ...]


def error_at(text: str, offset: int | None, cause: str) -> InputError:
    """An error of one line that shows where in `text` it lies. No offset means the end."""
    offset = len(text) if offset is None else offset
    marked = " ".join(f"{text[:offset]} <HERE> {text[offset:]}".split())
    return InputError(f"{cause}, at column {offset + 1}: {marked}")


def parse(text: str) -> Assignment:
    try:
        left, right = _subtrees(_parser().parse(text))
        target = _use(left)
        products = _expand(text, right, _indices(right) - set(target.indices))
    except UnexpectedInput as error:
        raise _syntax_error(text, error) from None
    except RecursionError:
        raise InputError("the expression is nested too deeply") from None
    if not all(math.isfinite(product.coefficient) for product in products):
        raise InputError("a constant of the expression is too large for a float")
    return Assignment(text, target, tuple(products))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="assignment", parser="lalr", propagate_positions=True)


def _syntax_error(text: str, error: UnexpectedInput) -> InputError:
    accepted = error.interactive_parser.accepts()
    choices = ", ".join(words for token, words in _TOKENS.items() if token in accepted)
    expected = " or ".join(choices.rsplit(", ", 1))
    at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
    return error_at(text, None if at_end else error.pos_in_stream, f"expected {expected}")


def _subtrees(node: Tree[Token]) -> list[Tree[Token]]:
    return [child for child in node.children if isinstance(child, Tree)]


def _use(node: Tree[Token]) -> Use:
    name, *indices = (child for child in node.children if isinstance(child, Token))
    return Use(name, tuple(indices))


def _indices(node: Tree[Token]) -> set[str]:
    return {str(index) for access in node.find_data("access") for index in _use(access).indices}


def _expand(text: str, node: Tree[Token], pending: set[str]) -> list[Product]:
    """Multiplies `node` out. Each index in `pending` that it uses is summed here or further down."""
    if node.data == "number":
        return [Product(float(str(node.children[0])), (), frozenset())]
    if node.data == "access":
        return [Product(1.0, (_use(node),), frozenset(pending & _indices(node)))]

    children = _subtrees(node)
    if node.data == "sum":
        products = [product for child in children for product in _expand(text, child, pending)]
        _check_count(text, node, len(products))
        return products

    # An index that joins two factors is summed over the whole product, so (x(i) + 1) * (y(i) + 1) counts
    # its 1 * 1 once for every i.
    counts = Counter(index for child in children for index in _indices(child) & pending)
    shared = frozenset(index for index, count in counts.items() if count > 1)
    negated = node.data == "negative" or node.children[0] == "-"
    products = [Product(-1.0 if negated else 1.0, (), shared)]
    for child in children:
        factors = _expand(text, child, pending - shared)
        _check_count(text, child, len(products) * len(factors))
        products = [
            Product(a.coefficient * b.coefficient, a.uses + b.uses, a.summed | b.summed)
            for a in products
            for b in factors
        ]
    return products


def _check_count(text: str, node: Tree[Token], count: int) -> None:
    if count > MAX_TERMS:
        raise error_at(text, node.meta.start_pos, f"multiplying out gives more than {MAX_TERMS} terms")
