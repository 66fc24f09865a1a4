"""Rewrites the user's code as it is loaded, so that each expression reports its value.

`f(x)` becomes `end(begin(7), f(load(8, x)))`. The call is still made from the user's own frame and line.
"""

import ast
import copy
import importlib.machinery
import runpy
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..hooks import wrap

PREFIX = "_rlparity_"  # of the hooks, which are built-in names so that no module needs to import them
CUTTING = ("detach", "stop_gradient")
_NEVER_REWRITTEN = ("annotation", "returns", "type_params", "pattern", "targets", "target", "optional_vars")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Expression(NamedTuple):
    file: str
    span: tuple[int, int, int, int]  # the first line and column, and the last
    kind: str
    names: tuple[str, ...]  # that it loads, or that its statement binds
    conditions: tuple[int, ...]  # the tests and loops round it, in its own function
    is_parameter: bool
    default: int | None  # the expression of that parameter's default


def rewrite_when_loaded(roots: Sequence[str], expressions: list[Expression]) -> None:
    """`roots` are files, and folders with a separator at their end."""

    def rewritten(source: bytes, file: str, *_: Any, **__: Any) -> CodeType:
        tree = _Rewriter(file, expressions).visit(ast.parse(source, file))
        return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)

    def get_code(original: Callable[..., Any], loader: Any, name: str) -> Any:
        if loader.path.startswith(tuple(roots)):
            return rewritten(loader.get_data(loader.path), loader.path)
        return original(loader, name)

    wrap(importlib.machinery.SourceFileLoader, "get_code", get_code)
    vars(runpy)["compile"] = rewritten  # which is how it reads the script itself


def _hook(name: str, like: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(PREFIX + name, ast.Load()), list(arguments), []), like)


def _bound_names(targets: Sequence[ast.expr]) -> list[str]:
    parts = [part for target in targets for part in ast.walk(target)]
    stored = [part for part in parts if isinstance(part, ast.Name | ast.Attribute)]
    return [
        part.id if isinstance(part, ast.Name) else part.attr
        for part in stored
        if isinstance(part.ctx, ast.Store)
    ]


def _loaded_again(target: ast.expr) -> list[ast.expr]:
    """Returns a copy that loads the target, unless that would repeat a call."""
    if any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(target)):
        return []
    loaded: Any = copy.deepcopy(target)
    loaded.ctx = ast.Load()
    return [loaded]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, expressions: list[Expression]) -> None:
        self._file, self._expressions = file, expressions
        self._conditions: tuple[int, ...] = ()
        self._parameters: dict[str, int | None] = {}

    def _register(self, node: Any, kind: str, names: Sequence[str] = ()) -> ast.expr:
        span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        is_parameter = isinstance(node, ast.Name) and kind == "load" and node.id in self._parameters
        default = self._parameters[node.id] if is_parameter else None
        self._expressions.append(
            Expression(self._file, span, kind, tuple(names), self._conditions, is_parameter, default)
        )
        return ast.Constant(len(self._expressions) - 1)

    def _reported(self, node: ast.expr, kind: str, names: Sequence[str] = ()) -> ast.expr:
        return _hook("end", node, _hook("begin", node, self._register(node, kind, names)), node)

    def _statement(
        self, value: ast.expr, whole: ast.AST, kind: str = "binding", targets: Sequence[ast.expr] = ()
    ) -> ast.expr:
        """Rewrites an expression whose value is no operand of another. It is the last to be registered."""
        filled = [one for t in targets if isinstance(t, ast.Subscript) for one in _loaded_again(t.value)]
        changed = [one for t in targets if kind == "change" and not filled for one in _loaded_again(t)]
        visited = [self.visit(one) for one in (value, *changed)]
        number = self._register(whole, kind, _bound_names(targets))
        return _hook("statement", value, _hook("begin", value, number), *visited, *filled)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        def rewritten(child: Any) -> Any:
            if isinstance(child, ast.expr) and isinstance(node, ast.stmt):
                is_plain = isinstance(child, ast.Constant | ast.Starred) or isinstance(node, ast.Return)
                return self.visit(child) if is_plain else self._statement(child, child)
            return self.visit(child) if isinstance(child, ast.AST) else child

        for name, child in ast.iter_fields(node):
            if name not in _NEVER_REWRITTEN:
                setattr(node, name, [*map(rewritten, child)] if isinstance(child, list) else rewritten(child))
        return node

    def visit_JoinedStr(self, node: ast.AST) -> ast.AST:
        return node

    visit_TypeAlias = visit_TemplateStr = visit_JoinedStr

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return self._literal(node) if isinstance(node.value, int | float) else node

    def _literal(self, node: ast.expr) -> ast.expr:
        return _hook("load", node, self._register(node, "literal"), node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _hook("load", node, self._register(node, "load", [node.id]), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return self._reported(node, "load", [node.attr])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self._literal(node) if isinstance(node.operand, ast.Constant) else self.visit_BinOp(node)

    def visit_BinOp(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        return self._reported(node, "subscript" if isinstance(node, ast.Subscript) else "operation")

    visit_BoolOp = visit_Compare = visit_Subscript = visit_BinOp

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        elif not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        node.args = [*map(self.visit, node.args)]
        node.keywords = [*map(self.visit, node.keywords)]
        name = getattr(node.func, "attr", getattr(node.func, "id", None))
        return self._reported(node, "cut" if name in CUTTING else "call")

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> ast.stmt:
        if node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            kind = "change" if isinstance(node, ast.AugAssign) else "binding"
            node.value = self._statement(node.value, node, kind, targets)
        return node

    visit_AnnAssign = visit_AugAssign = visit_Assign

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        node.iter = self._statement(node.iter, node.iter, targets=[node.target])
        node.ifs = [self._statement(test, test) for test in node.ifs]
        return node

    def visit_If(self, node: Any) -> Any:
        if isinstance(node, ast.For):
            node.iter = self._statement(node.iter, node.iter, targets=[node.target])
        else:
            node.test = self._statement(node.test, node.test)
        outer, self._conditions = self._conditions, (*self._conditions, len(self._expressions) - 1)
        for name in ("body", "orelse"):
            branch = getattr(node, name)
            setattr(
                node, name, [*map(self.visit, branch)] if isinstance(branch, list) else self.visit(branch)
            )
        self._conditions = outer
        return node

    visit_IfExp = visit_While = visit_For = visit_If

    def visit_FunctionDef(self, node: _Function) -> ast.stmt:
        given = node.args
        positional = [*given.posonlyargs, *given.args]
        parameters = dict.fromkeys(parameter.arg for parameter in (*positional, *given.kwonlyargs))
        lists: list[tuple[Sequence[ast.arg], list[Any]]] = [
            (positional[len(positional) - len(given.defaults) :], given.defaults),
            (given.kwonlyargs, given.kw_defaults),
        ]
        for owners, defaults in lists:
            for position, (parameter, default) in enumerate(zip(owners, defaults, strict=True)):
                if default is not None:
                    defaults[position] = self._statement(default, default)
                    parameters[parameter.arg] = len(self._expressions) - 1
        outer = self._parameters, self._conditions
        self._parameters, self._conditions = parameters, ()
        node.body = [*map(self.visit, node.body)]
        self._parameters, self._conditions = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef
