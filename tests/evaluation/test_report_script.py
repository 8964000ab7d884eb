"""The report's table sorts and filters in a real browser."""

import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from sklearn import metrics

from dl4py.evaluation import EvaluationReport

BROWSER = shutil.which("chromium")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
USER = """{
  const table = document.querySelector("#classes"), seen = [];
  const click = (title) => [...table.querySelectorAll("th")].find((x) => x.textContent === title).click();
  const look = () => seen.push([...table.querySelector("tbody").rows]
    .filter((row) => row.checkVisibility()).map((row) => row.cells[0].textContent));
  for (const title of ["Class", "Examples", "Examples", "Recall"]) { click(title); look(); }
  table.querySelector("input").value = "<B>1";
  table.querySelector("input").dispatchEvent(new Event("input"));
  look();
  document.title = JSON.stringify(seen);
}"""  # noqa: E501


@pytest.mark.sweep
@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_click_sorts_and_typing_filters(tmp_path):
    rng, names = np.random.default_rng(0), np.array([f"<b>{number}" for number in range(17)])
    counts = rng.permutation(17) * 70 + 9  # some have a comma
    labels = np.repeat(range(17), counts)
    scores = rng.dirichlet(np.ones(17), len(labels))
    report, path = EvaluationReport(names), tmp_path / "report.html"
    report.eval(labels, scores)
    report.save(path)

    # The page's policy admits scripts by their hashes.
    digest = base64.b64encode(hashlib.sha256(USER.encode()).digest()).decode()
    page = path.read_text("utf-8").replace("script-src", f"script-src 'sha256-{digest}'")
    path.write_text(page.replace("</body>", f"<script>{USER}</script></body>"), "utf-8")
    command = [BROWSER, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    shown = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=120)
    title = re.search("<title>(.*?)</title>", shown.stdout)[1]
    by_name, fewest, most, by_recall, filtered = json.loads(html.unescape(title))

    assert by_name == [*names]
    assert fewest == most[::-1] == [*names[np.argsort(counts)]]
    recalls = metrics.recall_score(labels, scores.argmax(1), average=None).round(4)
    assert [recalls[by_name.index(name)] for name in by_recall] == sorted(recalls)
    assert filtered == [name for name in by_recall if name.startswith("<b>1")]
