"""Rules about the package's source that no linter knows. Those about imports are in pyproject.toml."""

import ast
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

from mvdgp_tf.outcomes import OUTCOMES

PACKAGE = Path(__file__).parents[1] / "mvdgp_tf"
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
CLASSES = [(path, node) for path, tree in MODULES.items() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]

KINDS = {name for name, kind in OUTCOMES.items() if kind.__module__.startswith("mvdgp_tf.")}
OWN_CLASSES = {node.name for path, node in CLASSES if re.fullmatch(r"outcomes/\w+/\w+\.py", path)}
# The folder of released import paths, which only names heads.
EXEMPT = ("outcomes/", "heads/")


def branches_on_outcome(tree):
    """The lines that ask an outcome, or a head, which kind it is."""

    def is_identity(node):
        return re.search(r"(outcome|head)\w*(\(.*\))?\.(name|task|prediction)$", ast.unparse(node))

    def is_literal(node):
        return isinstance(node, ast.Constant | ast.Tuple | ast.List | ast.Set)

    for node in ast.walk(tree):
        match node:
            case ast.Compare(left, _, others) if any(map(is_identity, sides := [left, *others])):
                if any(map(is_literal, sides)):
                    yield node.lineno
            case ast.Match(subject) if is_identity(subject):
                yield node.lineno
            case ast.Subscript(_, ast.Attribute(attr="name") as key) if is_identity(key):
                yield node.lineno
            case ast.Dict(keys) if len(KINDS & {getattr(key, "value", None) for key in keys}) > 2:
                yield node.lineno
            case ast.Call(ast.Name("getattr" | "hasattr"), [owner, *_]):
                if re.search(r"(outcome|head)(_|_class)?$", ast.unparse(owner)):
                    yield node.lineno
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
                if OWN_CLASSES & set(re.findall(r"\w+", ast.unparse(kinds))):
                    yield node.lineno


def test_nothing_outside_outcomes_branches_on_the_kind_of_outcome():
    outside = {path: tree for path, tree in MODULES.items() if not path.startswith(EXEMPT)}
    assert [f"{path}:{line}" for path, tree in outside.items() for line in branches_on_outcome(tree)] == []


@pytest.mark.parametrize(
    "code",
    [
        "rows.outcome.name == 'survival'",
        "outcome.prediction in ('mean', 'risk')",
        "isinstance(outcome, Classes | Labels)",
        "TABLE[self.outcome_.name]",
        "{'classes': 1, 'labels': 2, 'numbers': 3}",
        "getattr(outcome, 'units', 1.0)",
    ],
)
def test_each_form_of_such_a_branch_is_noticed(code):
    assert list(branches_on_outcome(ast.parse(code))) == [1]


def test_no_class_name_is_used_twice():
    homes = defaultdict(list)
    for path, node in CLASSES:
        homes[node.name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def public_functions(scope):
    return [node for node in scope.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]


def overrides(path, node, method):
    """Whether a base class has the method. It is then documented there: by its library, or by this test."""
    module = import_module("mvdgp_tf." + path.removesuffix(".py").replace("/", "."))
    bases = getattr(module, node.name).__mro__[1:]
    return any(method.name in {*vars(base), *vars(base).get("__annotations__", ())} for base in bases)


def undocumented_parts(function):
    docstring = ast.get_docstring(function)
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    if "overload" in decorators or ".setter" in decorators:
        return []
    if not docstring:
        return ["docstring"]
    if "property" in decorators:  # it reads like an attribute
        return []
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    lacking = [name for name in names if name not in ("self", "cls", "_") and f":param {name}:" not in docstring]
    has_result = function.returns is not None and ast.unparse(function.returns) not in ("None", "NoReturn")
    is_context = "contextmanager" in decorators and ast.unparse(function.returns) == "Iterator[None]"
    if has_result and not is_context and ":return:" not in docstring:
        lacking.append("return")
    return lacking


def test_every_public_functions_docstring_gives_its_arguments_and_result():
    functions = [(path, function) for path, tree in MODULES.items() for function in public_functions(tree)]
    for path, node in CLASSES:
        # A protocol only lists methods that are documented where they are defined.
        if not node.name.startswith("_") and "Protocol" not in map(ast.unparse, node.bases):
            suspects = filter(undocumented_parts, public_functions(node))
            functions += [(f"{path}:{node.name}", method) for method in suspects if not overrides(path, node, method)]
    lacking = {f"{place}:{function.name}": undocumented_parts(function) for place, function in functions}
    assert {name: parts for name, parts in lacking.items() if parts} == {}
