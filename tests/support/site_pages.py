"""A MkDocs hook that adds the README as the front page, the examples and the API reference."""

import dataclasses
import re
from pathlib import Path

from mkdocs.structure.files import File

import dl4py

ROOT = Path(__file__).parents[2]
NAMESPACES = "math", "nn", "cnn", "rnn", "loss", "linalg", "image", "random", "bitwise"


def on_files(files, config):
    packages = [name for name in dl4py.__all__ if (ROOT / "src" / "dl4py" / name).is_dir()]
    pages = {
        "index.md": _top_level("README.md"),
        "CHANGELOG.md": _top_level("CHANGELOG.md"),
        **{f"examples/{path.stem}.md": _listing(path) for path in ROOT.glob("examples/*.py")},
        "reference/dl4py.md": _reference(dl4py, without=packages),
        **{f"reference/{name}.md": _reference(getattr(dl4py, name)) for name in packages},
        "reference/namespaces.md": _namespaces(),
    }
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown, **_):
    """A link to an example leads to its listing."""
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)


def _top_level(name):
    return (ROOT / name).read_text("utf-8").replace("](docs/", "](")


def _listing(path):
    return f"# {path.name}\n\n```python\n{path.read_text('utf-8')}```\n"


def _entry(path, **options):
    return f"::: {path}\n    options: {options}\n\n"


def _reference(package, without=()):
    page = f"# {package.__name__}\n\n{package.__doc__}\n\n"
    for name in sorted(set(package.__all__) - set(without), key=str.lower):
        # A dataclass's signature has all its fields, which would fill the page once more.
        inherited = not dataclasses.is_dataclass(getattr(package, name))
        page += _entry(f"{package.__name__}.{name}", inherited_members=inherited)
    return page


def _namespaces():
    page = "# SameDiff's namespaces\n\n"
    for name in NAMESPACES:
        kind = type(getattr(dl4py.SameDiff(), name))
        page += f"## sd.{name}\n\n" + _entry(
            f"{kind.__module__}.{kind.__name__}",
            heading_level=3,
            inherited_members=True,
            members_order="alphabetical",
            show_bases=False,
            show_root_heading=False,
            show_root_toc_entry=False,
        )
    return page
