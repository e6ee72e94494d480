"""Every `python` block of the manual runs. Those of one page share a namespace, in order."""

import importlib.util
import re
from pathlib import Path

import pytest

from tests.support import run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = ("cuda", "dask", "distributed", "jax", "pandas", "torch", "wgpu", "xarray")


def script_of(text):
    """The blocks, each on the lines that it has in the page, so that a traceback points there."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
        script += re.sub(f"^{block[1]}", "", block[2], flags=re.MULTILINE)
    return script


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    script = script_of(page.read_text("utf-8"))
    for package in OPTIONAL:
        used = re.search(rf"(import|from) {package}\b|\"{package}[\":]", script)
        if used and not importlib.util.find_spec(package):
            pytest.skip(f"not installed: {package}")
    monkeypatch.chdir(tmp_path)
    # It goes on the first line, which is a heading, so that the others keep their numbers.
    strict = "import warnings, cubelet; warnings.simplefilter('error', cubelet.KernelWarning)"
    assert run_script(strict + script + "\nprint('the end')").endswith("the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
