"""The corpus saved as ONNX and run in ONNX Runtime, judged by the tool that comes with it."""

import runpy

import pytest

pytestmark = pytest.mark.whole_model


@pytest.mark.filterwarnings("ignore::dl4py.PortabilityWarning")
@pytest.mark.parametrize(("suite", "share"), [("dl4j", 1), ("keras", 0.95), ("tensorflow", 0.85)])
def test_files_give_the_frameworks_results_or_are_refused(corpus, tmp_path, suite, share):
    tool = runpy.run_path(str(corpus.parent / "tools" / "conformance.py"))
    cases = [x for x in tool["corpus_cases"](corpus / suite) if not x.options.get("load_only")]
    verdicts = {case.name: tool["judge"](case, "onnx", tmp_path) for case in cases}
    assert {name: x for name, x in verdicts.items() if x[0] in ("wrong", "crashed")} == {}
    assert sum(x[0] == "passed" for x in verdicts.values()) >= share * len(cases) > 0
