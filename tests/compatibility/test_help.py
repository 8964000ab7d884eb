"""What `help` prints for the public API can be read."""

import pydoc

from support import promises

import dl4py

ADVICE = "Name the type with an alias, and add `from __future__ import annotations` to its module"


def test_no_signature_spells_out_an_alias():
    """NumPy's ArrayLike alone is 300 characters when it is evaluated."""
    signatures = dict(promises.signatures())
    assert {"dl4py.load", "dl4py.SameDiff.fit", "dl4py.SameDiff.math.abs"} <= signatures.keys()
    too_long = {
        name: len(str(signature))
        for name, signature in signatures.items()
        if len(str(signature)) > 100 + 50 * len(signature.parameters)
    }
    assert too_long == {}, ADVICE


def test_the_help_for_fit_starts_with_its_parameters():
    heading = pydoc.plaintext.document(dl4py.SameDiff.fit).splitlines()[0]
    assert heading.startswith("fit(self, x: 'Data', y: ")
    assert len(heading) < 600
