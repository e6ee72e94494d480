"""Adds what a site needs to pages that are written for a git host, which shows no directives."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx


def toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["", "", "```{toctree}", ":hidden:", *options, "", *pages, "```", ""])


def complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Give an example's source a page, and put every page in the sidebar."""
    if name.startswith("examples/"):
        source[0] = f"# {Path(name).name}.py\n\n````python\n{source[0]}````\n"
    elif name == "README":
        for caption, pages in app.config.sidebar.items():
            source[0] += toctree([f"docs/{page}" for page in pages], f":caption: {caption}")
    elif name == "docs/gallery":
        # With this label, a link to the folder `examples` leads here.
        source[0] = "(examples)=\n" + source[0] + toctree(["/examples/*"], ":glob:")
    elif name == "docs/reference":
        source[0] += toctree(re.findall(r"\]\((reference/\w+)\.rst\)", source[0]))


def write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_config_value("sidebar", {}, "env")
    app.connect("source-read", complete_page)
    app.connect("build-finished", write_index)
