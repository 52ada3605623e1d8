"""Makes knobs of a back end's own launch options."""

import ast
import re
from collections.abc import Mapping, Sequence

from warpsmith.agents import lifting, text
from warpsmith.agents.knobs import Value


def expose(source: str, options: Mapping[str, Sequence[Value]]) -> str:
    """Each option starts at the launch's literal, or else at its first choice. One that is computed stays so."""
    if not options:
        return source
    lifter = lifting.Lifter(lifting.tunable(source, {}))  # which lifts nothing once a file has knobs
    for _, call, _, _ in lifter.launches():
        given = {word.arg: word.value for word in call.keywords}
        last = max([*map(text.end_of, call.args), *map(text.end_of, call.keywords)], default=None)
        for option, choices in options.items() if last and None not in given else ():
            name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", option).upper()
            if isinstance(literal := given.get(option), ast.Constant):
                lifter.edits[literal] = text.replace(literal, lifter.define(name, literal.value, choices))
            elif last and not literal:
                lifter.additions.append(text.insert(last, f", {option}={lifter.define(name, choices[0], choices)}"))
    try:
        ast.parse(exposed := lifter.result())
    except SyntaxError:  # a launch laid out in a way that the splices do not fit
        return source
    return exposed
