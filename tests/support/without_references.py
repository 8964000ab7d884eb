"""A plugin for `make lowest`: skips the tests that import a reference which is not installed.

These need newer versions of our own dependencies than the lowest that we allow. So does the
mock of Hugging Face, which lies under the httpx2 of later huggingface-hubs.
"""

import pytest

REFERENCES = "keras", "tensorflow", "tf_keras", "timm", "torchvision", "httpx2"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    for name in REFERENCES if report.failed else ():
        if report.longreprtext.endswith(f"ModuleNotFoundError: No module named {name!r}"):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"needs {name}")
            break
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name in REFERENCES:
            pytest.skip(f"needs {error.name}")
        raise


pytest_runtest_setup = pytest_runtest_call
