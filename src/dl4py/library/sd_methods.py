"""Which named ops are methods of SameDiff. `make docs` generates their code from this table."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from dl4py.library.samples import F


class SDMethod(NamedTuple):
    header: str
    doc: str
    paired: bool
    inputs: str
    arguments: dict[str, str]


SD_METHODS: dict[Callable[..., Any], list[SDMethod]] = defaultdict(list)
"""By rule."""


def sd_method(
    *headers: str, doc: str = "", paired: bool = False, inputs: str = "", **arguments: str
) -> Callable[[F], F]:
    """Decorates a rule with the methods that add its op, as in "nn.elu(x, alpha=1.0)".

    A header is the namespace ("sd" for SameDiff itself), the method and its parameters, without
    `name`. With no parentheses, they are the rule's own. The rule supplies the docstring, the
    types, and the defaults of keyword-only parameters. A parameter that is no keyword of the rule
    is its next input, unless it is annotated as something else. Some annotations, such as `Axes`,
    also convert the value: `samediff/namespaces/codegen.py` lists them.

    `doc` replaces the rule's docstring. `paired` gives the last two inputs one element type.
    `inputs` lists them as the op takes them, where the method differs. `arguments` maps a keyword
    of the rule to the parameter that sets it, or to an expression of the parameters.
    """

    def attach(rule: F) -> F:
        SD_METHODS[rule] += (SDMethod(x, doc, paired, inputs, arguments) for x in headers if x)
        return rule

    return attach
