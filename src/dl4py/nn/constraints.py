"""Which of a layer's parameters its constraints apply to."""

from collections.abc import Mapping
from dataclasses import replace

from dl4py.train.constraints import Constraint, Constraints
from dl4py.train.regularization import listed

_ROLES = {"weights": "weight", "biases": "bias"}


def with_keys(constraints: Constraints | None, roles: Mapping[str, str]) -> tuple[Constraint, ...]:
    """Keys, as files hold them, in place of groups such as "weights". `roles` is by key."""
    found = []
    for constraint in listed(constraints):
        if not isinstance(group := constraint.params, str):
            found.append(constraint)
        elif keys := [
            key for key, role in roles.items() if group == "all" or role == _ROLES[group]
        ]:
            found.append(replace(constraint, params=keys))
    return tuple(found)
