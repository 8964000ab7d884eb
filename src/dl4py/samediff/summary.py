"""A SameDiff as a table."""

import math
from collections.abc import Mapping, Sequence

from dl4py.samediff.variable import SDVariable
from dl4py.display.tables import summary_table


def summary(
    variables: Mapping[str, SDVariable], outputs: Sequence[str], losses: Sequence[str]
) -> str:
    rows, trainable = [], 0
    for name, variable in variables.items():
        type, node = variable._value.type, variable._value.producer
        count = math.prod(type.sizes) if variable.kind == "variable" else 0
        trainable += count
        inputs = ", ".join(x.name for x in node.inputs if x and x.type.is_tensor)
        source = node.op.label if variable.kind == "array" else variable.kind
        rows.append((name, source, str(type), f"{count:,}" if count else "", inputs))
    notes = [f"Parameters: {trainable:,} trainable", f"Outputs: {', '.join(outputs)}"]
    if losses:
        notes.append(f"Loss: {', '.join(losses)}")
    return summary_table(("Name", "Made by", "Type", "Parameters", "Inputs"), rows, notes)
