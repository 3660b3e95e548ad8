"""Translates one formula to a C function, and refuses what `dialect.py` does not allow.

An expression is either `Code`, or a constant that is worked out here. Types follow NumPy's rules:
a Python number takes the type of what it is combined with.
"""

import ast
import builtins
import inspect
import operator
import textwrap
from collections import ChainMap
from collections.abc import Sequence
from functools import cache
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpubatch.backends.gpu.c_types import CType, PointerTo, Struct, Table, literal
from gpubatch.formulas.dialect import Formula

if TYPE_CHECKING:
    from gpubatch.backends.gpu.c_source import Source

_BOOL = np.dtype(bool)
# Each operator's sign in C, its meaning for constants, and the kinds of number on which C agrees.
_OPERATORS: dict[type, tuple[str | None, Any, str]] = {
    ast.Add: ("+", operator.add, "iuf"),
    ast.Sub: ("-", operator.sub, "iuf"),
    ast.Mult: ("*", operator.mul, "iuf"),
    ast.Div: ("/", operator.truediv, "f"),
    ast.FloorDiv: ("/", operator.floordiv, "u"),
    ast.Mod: ("%", operator.mod, "u"),
    ast.Pow: (None, operator.pow, ""),
    ast.BitAnd: ("&", operator.and_, "biu"),
    ast.BitOr: ("|", operator.or_, "biu"),
    ast.BitXor: ("^", operator.xor, "biu"),
    ast.LShift: ("<<", operator.lshift, "iu"),
    ast.RShift: (">>", operator.rshift, "iu"),
    ast.Lt: ("<", operator.lt, "biuf"),
    ast.LtE: ("<=", operator.le, "biuf"),
    ast.Gt: (">", operator.gt, "biuf"),
    ast.GtE: (">=", operator.ge, "biuf"),
    ast.Eq: ("==", operator.eq, "biuf"),
    ast.NotEq: ("!=", operator.ne, "biuf"),
    ast.And: ("&&", operator.and_, "b"),
    ast.Or: ("||", operator.or_, "b"),
}


class Code(NamedTuple):
    """An expression whose value is known only when the kernel runs."""

    text: str
    type: Any  # a `CType`, or None for a call that returns nothing


class Intrinsic(NamedTuple):
    """A function of one float that both languages have."""

    name: str


class UnsupportedError(SyntaxError):
    """A formula is outside the subset. It says in which file and on which line."""


class _RefusalError(Exception):
    """Becomes an `UnsupportedError` once the line is known."""


@cache
def _parsed(code: CodeType) -> tuple[ast.stmt, list[str], int]:
    lines, first = inspect.getsourcelines(code)
    return ast.parse(textwrap.dedent("".join(lines))).body[0], lines, first


class Function:
    """A formula, for arguments of some types. Each `_Node` method translates that kind of node."""

    def __init__(self, source: "Source", formula: Formula, types: Sequence[CType]) -> None:
        self._source, self._code, self._types = source, formula.__code__, types
        cells = zip(self._code.co_freevars, formula.__closure__ or (), strict=True)
        enclosing = {name: cell.cell_contents for name, cell in cells}
        self._constants = ChainMap(enclosing, formula.__globals__, vars(builtins))
        self._variables: dict[str, CType] = {}
        self.result: CType | None = None
        self._body = self._visit(_parsed(self._code)[0])

    def definition(self, name: str) -> str:
        declared = [f"{self._source.spell(x)} {name}_" for name, x in self._variables.items()]
        parameters, others = declared[: len(self._types)], declared[len(self._types) :]
        body = _braced([*(f"{x};" for x in others), *self._body])
        return f"{self._source.spell(self.result)} {name}({', '.join(parameters)}) {body}"

    def _visit(self, node: Any) -> Any:
        try:
            if (translate := getattr(self, f"_{type(node).__name__}", None)) is None:
                raise _RefusalError(f"Python's {type(node).__name__}")
            return translate(node)
        except _RefusalError as refusal:
            _, lines, first = _parsed(self._code)
            place = self._code.co_filename, first + node.lineno - 1, None, lines[node.lineno - 1]
            raise UnsupportedError(f"a kernel cannot use {refusal}", place) from None

    def _block(self, statements: list[ast.stmt]) -> list[str]:
        return [line for statement in statements for line in self._visit(statement)]

    # Types

    def _typed(self, value: Any) -> Code:
        if isinstance(value, Code):
            _require(value.type is not None, "the result of a formula that returns nothing")
            return value
        if isinstance(value, tuple):
            return self._source.struct([self._typed(x) for x in value])
        _require(type(value) is not float, f"{value!r} with no type; wrap it in one")
        _require(isinstance(value, int | np.number | np.bool_), f"{value!r} as a number")
        number: Any = np.int32(value) if type(value) is int else np.asarray(value)[()]
        self._source.spell(number.dtype)  # a constant alone may be what needs float64
        return Code(literal(number), number.dtype)

    def _cast(self, value: Any, ctype: Any) -> Code:
        if type(value) in (int, float) and isinstance(ctype, np.dtype):
            value = ctype.type(value)
        if (code := self._typed(value)).type == ctype:
            return code
        _require(_are_scalars(code.type, ctype), "tuples or arrays of two types in one place")
        return Code(f"(({self._source.spell(ctype)}){code.text})", ctype)

    def _widened(self, value: Any, ctype: CType) -> Code:
        """Where C would silently narrow a value, Python would not."""
        a, _ = self._alike(value, Code("", ctype))
        _require(a.type == ctype, f"a {a.type} where there was a {ctype}; cast it")
        return a

    def _alike(self, *values: Any) -> list[Code]:
        weak = [x for x in values if type(x) in (int, float)]
        types = [self._typed(x).type for x in values if type(x) not in (int, float)]
        types = types or [self._typed(x).type for x in weak]
        ctype = np.result_type(*types, *weak) if _are_scalars(*types) else types[0]
        return [self._cast(x, ctype) for x in values]

    def _condition(self, value: Any) -> str:
        return self._cast(value, _BOOL).text

    # Statements, which give lines

    def _FunctionDef(self, node: ast.FunctionDef) -> list[str]:
        names = [x.arg for x in node.args.args]
        _require(len(names) == len(self._types), f"{len(self._types)} arguments for {node.name}")
        self._variables.update(zip(names, self._types, strict=True))
        return self._block(node.body)

    def _Assign(self, node: ast.Assign) -> list[str]:
        _require(len(node.targets) == 1, "a chained assignment")
        return self._store(node.targets[0], self._visit(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> list[str]:
        return self._store(node.target, self._binary(node.op, node.target, node.value))

    def _store(self, target: ast.expr, value: Any, depth: int = 0) -> list[str]:
        if isinstance(target, ast.Tuple):
            whole, name = self._typed(value), f"unpacked{depth}"
            fields = getattr(whole.type, "fields", ())
            _require(len(fields) == len(target.elts), f"{len(target.elts)} names for these values")
            lines = [f"{self._source.spell(whole.type)} {name} = {whole.text};"]
            for k, (part, ctype) in enumerate(zip(target.elts, fields, strict=True)):
                lines += self._store(part, Code(f"{name}.f{k}", ctype), depth + 1)
            return [_braced(lines)]
        if isinstance(target, ast.Subscript):
            array = self._typed(self._visit(target.value)).type
            _require(getattr(array, "writable", False), "an assignment to what is read-only")
        elif isinstance(target, ast.Name) and target.id not in self._variables:
            self._variables[target.id] = self._typed(value).type
        place = self._visit(target)
        return [f"{place.text} = {self._widened(value, place.type).text};"]

    def _Expr(self, node: ast.Expr) -> list[str]:
        value = self._visit(node.value)
        return [f"{value.text};"] if isinstance(value, Code) else []  # or it is a docstring

    def _Return(self, node: ast.Return) -> list[str]:
        if node.value is None:
            return ["return;"]
        value = self._visit(node.value)
        if self.result is None:
            self.result = self._typed(value).type
        return [f"return {self._widened(value, self.result).text};"]

    def _If(self, node: ast.If) -> list[str]:
        if not isinstance(test := self._visit(node.test), Code):
            return self._block(node.body if test else node.orelse)
        text = f"if ({self._condition(test)}) {_braced(self._block(node.body))}"
        return [f"{text} else {_braced(self._block(node.orelse))}" if node.orelse else text]

    def _While(self, node: ast.While) -> list[str]:
        _require(not node.orelse, "`else` after a loop")
        test = self._condition(self._visit(node.test))
        return [f"while ({test}) {_braced(self._block(node.body))}"]

    def _For(self, node: ast.For) -> list[str]:
        _require(not node.orelse, "`else` after a loop")
        match node.iter:
            case ast.Call(ast.Name("range"), [_] | [_, _] as limits):
                start, stop = self._alike(*[0, *map(self._visit, limits)][-2:])
            case _:
                raise _RefusalError("a loop over anything but range(stop) or range(start, stop)")
        _require(_are_scalars(start.type) and start.type.kind in "iu", "a range of non-integers")
        # As in Python, the body can change neither the count nor the end.
        at, end = f"at{node.lineno}", f"end{node.lineno}"
        body = [*self._store(node.target, Code(at, start.type)), *self._block(node.body)]
        first = f"{self._source.spell(start.type)} {at} = {start.text}, {end} = {stop.text}"
        return [f"for ({first}; {at} < {end}; {at}++) {_braced(body)}"]

    def _Break(self, _node: ast.Break) -> list[str]:
        return ["break;"]

    def _Continue(self, _node: ast.Continue) -> list[str]:
        return ["continue;"]

    # Expressions

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        if node.id in self._variables:
            return Code(f"{node.id}_", self._variables[node.id])  # so that none is a keyword of C
        is_known = node.id in self._constants and node.id not in self._code.co_varnames
        _require(is_known, f"'{node.id}', which has no value here")
        return self._constants[node.id]

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self._visit(node.value)
        _require(not isinstance(owner, Code), f"the attribute '{node.attr}' of a variable")
        return getattr(owner, node.attr)

    def _Tuple(self, node: ast.Tuple) -> Code:
        return self._typed(tuple(map(self._visit, node.elts)))

    def _Subscript(self, node: ast.Subscript) -> Any:
        whole, index = self._visit(node.value), self._visit(node.slice)
        if isinstance(whole, Code) and isinstance(whole.type, PointerTo | Table):
            index = self._typed(index)
            _require(_are_scalars(index.type) and index.type.kind in "iu", "a non-integer index")
            items = whole.text + ".items" * isinstance(whole.type, Table)
            return Code(f"{items}[{index.text}]", whole.type.item)
        _require(not isinstance(index, Code), "a tuple's index that is not a constant")
        if not isinstance(whole, Code):
            return whole[index]
        fields = whole.type.fields if isinstance(whole.type, Struct) else ()
        _require(-len(fields) <= index < len(fields), f"item {index}, which is not there")
        return Code(f"{whole.text}.f{index % len(fields)}", fields[index])

    def _IfExp(self, node: ast.IfExp) -> Any:
        if not isinstance(test := self._visit(node.test), Code):
            return self._visit(node.body if test else node.orelse)
        a, b = self._alike(self._visit(node.body), self._visit(node.orelse))
        return self._result(f"{self._condition(test)} ? {a.text} : {b.text}", a.type)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        value, is_not = self._visit(node.operand), isinstance(node.op, ast.Not)
        _require(is_not or isinstance(node.op, ast.USub), f"Python's {type(node.op).__name__}")
        if not isinstance(value, Code):
            return not value if is_not else -value
        if is_not:
            return self._result(f"!{self._condition(value)}", _BOOL)
        return self._result(f"-{value.text}", value.type)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self._binary(node.op, node.left, node.right)

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        *rest, last = node.values
        left = ast.copy_location(ast.BoolOp(node.op, rest), node) if rest[1:] else rest[0]
        return self._binary(node.op, left, last)

    def _Compare(self, node: ast.Compare) -> Any:
        _require(len(node.ops) == 1, "a chained comparison")
        return self._binary(node.ops[0], node.left, node.comparators[0])

    def _binary(self, op: ast.AST, left: ast.expr, right: ast.expr) -> Any:
        _require(type(op) in _OPERATORS, name := f"Python's {type(op).__name__}")
        (sign, apply, kinds), a, b = _OPERATORS[type(op)], self._visit(left), self._visit(right)
        if not (isinstance(a, Code) or isinstance(b, Code)):
            return apply(a, b)
        a, b = self._alike(a, b)
        _require(_are_scalars(a.type), f"{name} on a tuple or an array")
        _require(a.type.kind in kinds, f"{name} on {a.type}")
        return self._result(
            f"{a.text} {sign} {b.text}", _BOOL if isinstance(op, ast.cmpop) else a.type
        )

    def _result(self, text: str, ctype: CType) -> Code:
        """C computes in `int` whatever is narrower."""
        is_narrow = isinstance(ctype, np.dtype) and ctype.itemsize < 4
        return Code(f"(({self._source.spell(ctype)})({text}))" if is_narrow else f"({text})", ctype)

    def _Call(self, node: ast.Call) -> Any:
        _require(not node.keywords, "keyword arguments")
        function, given = self._visit(node.func), [self._visit(x) for x in node.args]
        if isinstance(function, FunctionType):
            return self._source.call(function, [self._typed(x) for x in given])
        is_cast = isinstance(function, type) and issubclass(function, np.number | np.bool_)
        is_known = (is_cast or isinstance(function, Intrinsic)) and len(given) == 1
        _require(is_known, f"this call of {ast.unparse(node.func)}")
        if not is_cast:
            value = self._typed(given[0])
            _require(value.type in (np.float32, np.float64), f"{function.name} of a non-float")
            return Code(f"{function.name}({value.text})", value.type)
        if isinstance(given[0], Code):
            return self._cast(given[0], np.dtype(function))
        return function(given[0])


def _require(condition: bool, otherwise_used: str) -> None:
    if not condition:
        raise _RefusalError(otherwise_used)


def _are_scalars(*types: CType) -> bool:
    return all(isinstance(x, np.dtype) for x in types)


def _braced(lines: list[str]) -> str:
    return "{\n" + textwrap.indent("\n".join(lines), "  ") + "\n}"
