"""The API reference: the `api` directive, and links to it from each `cb.name` in any page.

A public name with no entry is a warning, and so is a `cb.name` that does not exist.
"""

import fnmatch
import importlib
import inspect
import re
from collections.abc import Iterator

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.ext.napoleon import NumpyDocstring
from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

import cubelet
from cubelet.dtypes import DType

PLUMBING = ("add_nested",)
"""Members of public classes that only the compiler calls."""
PUBLIC_MODULES = ("cubelet", "cubelet.reductions", "cubelet.runtime")
LOGGER = logging.getLogger(__name__)


class Api(SphinxDirective):
    """`.. api:: MODULE`, then names or patterns such as `atomic_*`: a summary and the entries."""

    required_arguments, has_content = 1, True

    def run(self) -> list[nodes.Node]:
        module = importlib.import_module(self.arguments[0])
        names = []
        for pattern in " ".join(self.content).split():
            names += fnmatch.filter(sorted(module.__all__), pattern) or [pattern]
        values = {name: getattr(module, name) for name in names}
        described = [name for name in values if not is_constant(values[name])]
        lines = [f".. currentmodule:: {module.__name__}", ""]
        if len(described) > 2:
            lines += [".. autosummary::", "   :signatures: none", "", *indented(described), ""]
        for name, value in values.items():
            lines += [*entry(name, value, self.config), ""]
        return self.parse_text_to_nodes("\n".join(lines))


def indented(lines: list[str]) -> list[str]:
    return [f"   {line}" for line in lines]


def is_constant(value: object) -> bool:
    return not inspect.isclass(value) and not inspect.isfunction(inspect.unwrap(value))


def entry(name: str, value: object, config: Config) -> Iterator[str]:
    if is_constant(value):
        # Autodoc would look for the docstring where the name is exported, not where it is set.
        docstrings = ModuleAnalyzer.for_module(value.__module__).find_attr_docs()
        lines = NumpyDocstring(docstrings.get(("", name), []), config).lines()
        if not lines and isinstance(value, DType):
            lines = [f"As a NumPy dtype, it is `{value.dtype}`."]
        yield from [f".. data:: {name}", "", *indented(lines)]
    elif not inspect.isclass(value):
        yield f".. autofunction:: {name}"
    elif issubclass(value, Exception):
        yield from [f".. autoexception:: {name}", "   :members:", "   :show-inheritance:"]
    elif isinstance(getattr(value, "attributes", None), tuple):
        # A value inside a kernel lists what kernels may read. Its other members are the compiler's.
        members = ", ".join(member for member in value.attributes if member in vars(value))
        signature = "" if "Parameters" in inspect.getdoc(value) else "()"
        yield from [f".. autoclass:: {name}{signature}", f"   :members: {members}"]
    else:
        yield from [f".. autoclass:: {name}", "   :members:", "   :undoc-members:"]
        yield f"   :exclude-members: {', '.join(PLUMBING)}"


def allow_suffixes(
    app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]
) -> None:
    """reST needs an escaped space between code and a letter, as in the plural `Array`s."""
    text = re.sub(r"(`[^`]+`)(\w?)", lambda m: m[1] + (m[2] and rf"\ {m[2]}"), "\n".join(lines))
    lines[:] = text.split("\n")


def keep_colons(
    app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]
) -> None:
    """Napoleon reads an attribute's text up to a colon as its type, so give it an empty one."""
    if kind in ("attribute", "data", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def link_types_exactly(app: Sphinx, page: nodes.document) -> None:
    """A parameter's type is prose. Sphinx would link `dtype` to any attribute of that name."""
    for link in page.findall(addnodes.pending_xref):
        link.attributes.pop("refspecific", None)


def link_names(app: Sphinx, page: nodes.document) -> None:
    for literal in list(page.findall(nodes.literal)):
        found = re.match(r"@?cb\.(\w+)\b(?!\*)", literal.astext())
        if not found or found[1] == "NAME":  # The manual writes `cb.NAME` for any name of a list.
            continue
        if not hasattr(cubelet, found[1]):
            LOGGER.warning("cubelet has no %r", found[1], location=literal)
        elif not is_in_link_or_title(literal):
            link = addnodes.pending_xref(
                refdomain="py", reftype="obj", reftarget=f"cubelet.{found[1]}"
            )
            literal.parent.replace(literal, link)
            link += literal


def is_in_link_or_title(node: nodes.Node | None) -> bool:
    kinds = nodes.reference | addnodes.pending_xref | nodes.title
    return node is not None and (isinstance(node, kinds) or is_in_link_or_title(node.parent))


def check_coverage(app: Sphinx, environment: BuildEnvironment) -> None:
    entries = environment.domains["py"].objects
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            # What two modules export has one entry, under `cubelet`.
            home = cubelet if name in cubelet.__all__ else module
            if f"{home.__name__}.{name}" not in entries:
                LOGGER.warning("%s.%s is on no page of docs/reference", module.__name__, name)


def setup(app: Sphinx) -> None:
    app.add_directive("api", Api)
    for prepare in (allow_suffixes, keep_colons):
        app.connect("autodoc-process-docstring", prepare, priority=400)  # Before Napoleon.
    app.connect("doctree-read", link_types_exactly)
    app.connect("doctree-read", link_names)
    app.connect("env-check-consistency", check_coverage)
