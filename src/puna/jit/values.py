"""Typed scalars and vectors. An operator on them emits the instruction that computes it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Self, TypeAlias

from puna.jit.function import current
from puna.jit.types import LANES, Type, boolean, f32, i32, i64

Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"
Operator: TypeAlias = Callable[["Value", Operand], "Value"]


def _operator(signed: str, unsigned: str = "", floating: str = "", *, swap: bool = False) -> Operator:
    names = {"signed": signed, "unsigned": unsigned or signed, "float": floating}

    def apply(self: "Value", other: Operand) -> "Value":
        left, right = _matched_pair(self, other)[:: -1 if swap else 1]
        name = names[left.type.kind]
        result = boolean * left.type.lanes if "cmp" in name else left.type
        return Value(result, current().compute(f"{name} {left.typed}, {right.name}"))

    return apply


class Value:
    """Python numbers and scalars that meet a vector are spread over its lanes."""

    def __init__(self, type: Type, name: str) -> None:
        self.type = type
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def typed(self) -> str:
        return f"{self.type.name} {self.name}"

    __add__ = __radd__ = _operator("add", floating="fadd")
    __mul__ = __rmul__ = _operator("mul", floating="fmul")
    __sub__ = _operator("sub", floating="fsub")
    __rsub__ = _operator("sub", floating="fsub", swap=True)
    __truediv__ = _operator("", floating="fdiv")
    __rtruediv__ = _operator("", floating="fdiv", swap=True)
    # These two are for indices, which are never negative.
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr", "lshr")
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    equals = _operator("icmp eq", floating="fcmp oeq")

    def __neg__(self) -> "Value":
        return Value(self.type, current().compute(f"fneg {self.typed}")) if self._floats else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        if self._floats:
            return intrinsic(f"llvm.fabs.{self.type.suffix}", self.type, self)
        return intrinsic(f"llvm.abs.{self.type.suffix}", self.type, self, constant(0, boolean))

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is traced; use `when` or `where`")

    @property
    def _floats(self) -> bool:
        return self.type.kind == "float"

    def to(self, element: Type) -> "Value":
        """Convert each lane's number. Floats become integers by truncation, and must be in range."""
        result, widens = element * self.type.lanes, element.bits > self.type.bits
        if self._floats != (result.kind == "float"):
            cast = "fptosi" if self._floats else "sitofp"
        elif element.bits == self.type.bits:
            return Value(result, self.name)
        elif self._floats:
            cast = "fpext" if widens else "fptrunc"
        else:
            cast = "trunc" if not widens else "sext" if self.type.kind == "signed" else "zext"
        return Value(result, current().compute(f"{cast} {self.typed} to {result}"))

    def view(self, element: Type) -> "Value":
        """The same bits, as lanes of another type."""
        result = element * (self.type.bits * self.type.lanes // element.bits)
        if str(result) == str(self.type):
            return Value(result, self.name)
        return Value(result, current().compute(f"bitcast {self.typed} to {result}"))

    def lane(self, index: Index) -> "Value":
        name = current().compute(f"extractelement {self.typed}, {as_index(index).typed}")
        return Value(self.type * 1, name)

    def shuffle(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """Pick lanes by number. Those of `other` are numbered after this vector's own."""
        mask = table(lanes, i32)
        second = self if other is None else other
        name = current().compute(f"shufflevector {self.typed}, {second.typed}, {mask.typed}")
        return Value(self.type * mask.type.lanes, name)

    def splat(self, lanes: int = LANES) -> "Value":
        vector = self.type * lanes
        first = current().compute(f"insertelement {vector} poison, {self.typed}, i32 0")
        mask = f"{i32 * lanes} zeroinitializer"
        return Value(vector, current().compute(f"shufflevector {vector} {first}, {vector} poison, {mask}"))


class Variable(Value):
    """A value that loops and branches can change, with `set` or `+=`."""

    def __init__(self, initial: Index) -> None:
        initial = as_index(initial) if isinstance(initial, int) else initial
        super().__init__(initial.type, current().reserve(str(initial.type)))
        self.set(initial)

    @property
    def name(self) -> str:
        return current().compute(f"load {self.type}, ptr {self._name}")

    def get(self) -> Value:
        """What it holds now, which later changes leave alone."""
        return Value(self.type, self.name)

    def set(self, value: Operand) -> None:
        current().emit(f"store {matched(self, value)[1].typed}, ptr {self._name}")

    def __iadd__(self, other: Operand) -> Self:
        self.set(self + other)
        return self


def constant(number: float, type: Type) -> Value:
    return Value(type, type.literal(number))


def zeros(element: Type = f32) -> Value:
    return constant(0, element * LANES)


def table(numbers: Iterable[float], element: Type) -> Value:
    """A constant vector with these lanes."""
    return _table(tuple(numbers), element)


@cache
def _table(numbers: tuple[float, ...], element: Type) -> Value:
    lanes = [f"{element} {element.literal(number)}" for number in numbers]
    return Value(element * len(lanes), f"<{', '.join(lanes)}>")


def as_index(index: Index) -> Value:
    return constant(index, i64) if isinstance(index, int) else index.to(i64)


def matched(*operands: Operand) -> list[Value]:
    """The operands as values of one type, which is that of the widest."""
    common = max((each.type for each in operands if isinstance(each, Value)), key=lambda type: type.lanes)
    values = [each if isinstance(each, Value) else constant(each, common) for each in operands]
    values = [each if each.type.lanes == common.lanes else each.splat(common.lanes) for each in values]
    if any(each.type != common for each in values):
        raise TypeError(f"mixed types: {[each.type for each in values]}")
    return values


def _matched_pair(value: Value, other: Operand) -> Sequence[Value]:
    if not isinstance(other, Value):
        return value, constant(other, value.type)
    return (value, other) if value.type is other.type else matched(value, other)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    left, right = matched(chosen, otherwise)
    return Value(left.type, current().compute(f"select {condition.typed}, {left.typed}, {right.typed}"))


def intrinsic(name: str, result: Type, *arguments: Value) -> Value:
    current().declare(f"declare {result} @{name}({', '.join(str(each.type) for each in arguments)})")
    listed = ", ".join(each.typed for each in arguments)
    return Value(result, current().compute(f"call {result} @{name}({listed})"))
