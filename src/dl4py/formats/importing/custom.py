"""Users' own import rules."""

from collections.abc import Callable
from typing import Literal

from dl4py.errors import check_name
from dl4py.formats.importing.rules import FRAMEWORKS, Rule, rules_of
from dl4py.library.samples import F


def register_import_rule(
    framework: Literal["onnx", "tensorflow"], op_type: str
) -> Callable[[F], F]:
    """Decorates a function that builds an op of another framework from `dl4py.ops`.

    It takes the node's inputs as values, and its attributes as keyword-only parameters; a node with
    any other attribute is refused. It gives a value, or a tuple of them, and may use ops from
    `register_op`. An ONNX op outside the default domain goes by "domain.Name". The rule replaces
    any earlier one, and must be registered again before a `.fb` file that holds the op is loaded.
    """
    check_name("framework", framework, FRAMEWORKS)

    def register(function: F) -> F:
        rules_of(framework).by_type[op_type] = Rule(function, is_custom=True)
        return function

    return register
