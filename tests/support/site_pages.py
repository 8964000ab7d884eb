"""A MkDocs hook: the README is the front page, and each public package has a reference page."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import dl4py

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    packages = [name for name in dl4py.__all__ if (ROOT / "src" / "dl4py" / name).is_dir()]
    others = [name for name in dl4py.__all__ if name not in packages]
    pages = {
        "index.md": _front_page(),
        "reference/dl4py.md": f"# dl4py\n\n::: dl4py\n    options:\n      members: {others}\n",
        **{f"reference/{name}.md": f"# dl4py.{name}\n\n::: dl4py.{name}\n" for name in packages},
    }
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown, **_):
    """Links that lead out of docs/, as to an example, have no page in the site."""
    return re.sub(r"\[([^\]]+)\]\(\.\./[^)]*\)", r"\1", markdown)


def _front_page():
    text = re.sub(r"\]\((?!\w+:|#)", "](../", (ROOT / "README.md").read_text("utf-8"))
    return text.replace("](../docs/", "](")
