"""`sd.linalg`: matmuls, decompositions and solvers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dl4py.errors import ConfigurationError
from dl4py.samediff.namespaces.generated import GeneratedLinalg
from dl4py.samediff.namespaces.namespace import Input, Names
from dl4py.samediff.variable import SDVariable


class SDLinalg(GeneratedLinalg):
    """`sd.linalg`: matmuls, decompositions and solvers.

    Matrices are the last two axes, and any axes before them make a stack. A matrix that must be
    invertible or positive definite, and is not, raises a DataError.
    """

    def batch_mmul(
        self,
        a: Sequence[Input],
        b: Sequence[Input],
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """a[i]·b[i] for two lists of matrices."""
        if len(a) != len(b) or not len(a):
            raise ConfigurationError(f"expected pairs of matrices, found {len(a)} and {len(b)}")
        return self._ops(
            "batched_gemm",
            *(np.ones(len(a)), np.zeros(len(a)), *a, *b),
            names=names,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            sizes=-1,  # so ND4J refuses it, which would multiply C-ordered matrices wrongly
            count=len(a),
        )
