"""Each public function is a real `def` with an example, and each public class has a docstring."""

import ast
import inspect
import textwrap

import cubelet
import cubelet.reductions
import cubelet.runtime

PUBLIC = {
    name: getattr(module, name)
    for module in (cubelet, cubelet.reductions, cubelet.runtime)
    for name in module.__all__
}
# A `@cb.func` is an object that wraps its `def`.
FUNCTIONS = {n: v for n, v in PUBLIC.items() if inspect.isfunction(inspect.unwrap(v))}


def is_written_out(name, function):
    """Whether the source has a `def` of this name, with the parameters that `help` shows."""
    node = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))).body[0]
    written = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    shown = set(inspect.signature(function).parameters)
    return node.name == name and written == shown and shown != {"args", "kwargs"}


def test_each_public_function_is_a_def_with_the_parameters_that_it_shows():
    assert len(FUNCTIONS) > 100
    assert [name for name, value in FUNCTIONS.items() if not is_written_out(name, value)] == []


def test_each_public_function_has_an_example():
    assert [name for name, value in FUNCTIONS.items() if ">>>" not in (value.__doc__ or "")] == []


def test_each_public_class_has_a_docstring_of_its_own():
    classes = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
    # A dataclass or a named tuple with none gets its signature for one.
    assert [n for n, c in classes.items() if (c.__doc__ or f"{n}(").startswith(f"{n}(")] == []
