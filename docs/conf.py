"""Sphinx's settings. From the repository's root: sphinx-build -W -c docs . build/site

The root is the source directory, so that a relative link means on the site what it means on a git
host. Nothing here uses the network.
"""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS / "site"), str(DOCS.parent / "src")]

import cubelet  # noqa: E402

project, release = "Cubelet", cubelet.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinxarg.ext",
    "site_pages",
    "site_reference",
]

root_doc = "README"
source_suffix = {".md": "markdown", ".py": "markdown", ".rst": "restructuredtext"}
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/*.md", "docs/**.rst", "examples/*.py"]
exclude_patterns = [".*", "build"]

# The sidebar, by heading. A page that is missing here fails the build.
sidebar = {
    "Start": ["tutorial", "porting", "gallery"],
    "Kernels": ["language", "numpy", "launching", "gradients", "debugging", "tuning"],
    "Library": ["ufuncs", "reductions", "sorting", "products", "integrations"],
    "Devices": ["devices", "cuda", "benchmarks"],
    "Reference": ["reference"],
    "Developing": ["architecture", "runtimes", "../CONTRIBUTING"],
}

myst_heading_anchors = 4
myst_ref_domains = ["std"]
default_role = "literal"
smartquotes = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]  # Its own style garbles `a, b : int`.
napoleon_google_docstring = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Cubelet {release}"
html_copy_source = html_show_copyright = False
