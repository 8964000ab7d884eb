"""Nothing that a release has made public, or has written into files, goes or changes."""

import pytest
from support import promises

ADVICE = """If no release had these, run `make snapshots`.
A renamed op class or field keeps its stored name through op_json.STORED_NAMES."""


@pytest.mark.parametrize("kind", promises.KINDS)
def test_all_that_was_recorded_is_still_there(kind):
    before = promises.recorded(kind)
    assert before
    broken = promises.broken(before, promises.KINDS[kind]())
    assert not broken, "\n".join([*broken, ADVICE])


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("x y=1 * z w=2", True),
        ("x y=1 more=0 * z=5 other=3 w=2 **kwargs", True),
        ("x=0 y=1 z w=2", True),
        ("x y=1 * z", False),
        ("renamed y=1 * z w=2", False),
        ("x y=2 * z w=2", False),
        ("x y * z w=2", False),
        ("x more=0 y=1 * z w=2", False),
        ("x * y=1 z w=2", False),
        ("x y=1 * z w=2 required", False),
    ],
)
def test_only_additions_keep_a_promise(now, is_kept):
    before = {"f": ["x", "y=1", "*", "z", "w=2"]}
    assert (not promises.broken(before, {"f": now.split(), "g": []})) == is_kept
    assert promises.broken(before, {"g": now.split()})
