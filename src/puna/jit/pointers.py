"""Memory as kernels see it. Nothing here checks a bound: callers do that before a kernel runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from puna.jit.function import current
from puna.jit.types import LANES, Type, boolean, f32, f64, i32, i64, u8
from puna.jit.values import Index, Operand, Value, as_index, constant, matched


@dataclass(frozen=True)
class Pointer:
    """Indices and offsets count elements, as in C."""

    element: Type
    name: str

    @classmethod
    def at(cls, address: Value, element: Type = u8) -> "Pointer":
        return cls(element, current().compute(f"inttoptr {address.typed} to ptr"))

    @classmethod
    def to_constants(cls, name: str, numbers: Sequence[int], element: Type) -> "Pointer":
        """An array that is compiled into the kernel."""
        listed = ", ".join(f"{element} {number}" for number in numbers)
        current().declare(f"@{name} = private constant [{len(numbers)} x {element}] [{listed}], align 64")
        return cls(element, f"@{name}")

    @classmethod
    def holding(cls, vector: Value) -> "Pointer":
        """A copy on the stack, which LLVM must make at this very point."""
        slot = current().reserve(f"{vector.type}, align 64")
        current().emit(f"store volatile {vector.typed}, ptr {slot}, align 64")
        return cls(vector.type * 1, slot)

    @classmethod
    def on_stack(cls, element: Type, count: int) -> "Pointer":
        """Room that lasts until the kernel returns."""
        return cls(element, current().reserve(f"[{count} x {element}], align 64"))

    @property
    def address(self) -> Value:
        return Value(i64, current().compute(f"ptrtoint ptr {self.name} to i64"))

    def view(self, element: Type) -> "Pointer":
        return Pointer(element, self.name)

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        moved = current().compute(
            f"getelementptr {self.element.name}, ptr {self.name}, {as_index(offset).typed}"
        )
        return Pointer(self.element, moved)

    def __getitem__(self, index: Index) -> Value:
        return self._load(self.element, index)

    def __setitem__(self, index: Index, value: Operand) -> None:
        """Store a scalar, or all lanes of a vector from `index` on."""
        value = value if isinstance(value, Value) else constant(value, self.element)
        if value.type.bits != self.element.bits:
            raise TypeError(f"cannot store {value.type} through a pointer to {self.element}")
        current().emit(f"store {value.typed}, ptr {(self + index).name}, align 1")

    def vector(self, index: Index = 0, count: int = LANES) -> Value:
        """Load `count` elements from `index` on. Lanes past them are zero."""
        loaded = self[index].splat(2) if count == 1 else self._load(self.element * count, index)
        if count >= LANES:
            return loaded
        zero = loaded.type.lanes
        return loaded.shuffle([*range(count), *[zero] * (LANES - count)], constant(0, loaded.type))

    def gather(self, indices: Value) -> Value:
        """In each lane, the element at that lane's index."""
        result, places = self.element * LANES, f"<{LANES} x ptr>"
        name, every = f"llvm.masked.gather.{result.suffix}.v{LANES}p0", constant(1, boolean * LANES)
        current().declare(f"declare {result} @{name}({places}, {every.type}, {result})")
        found = current().compute(f"getelementptr {self.element}, ptr {self.name}, {indices.typed}")
        arguments = f"{places} align {self.element.size} {found}, {every.typed}, {result} poison"
        return Value(result, current().compute(f"call {result} @{name}({arguments})"))

    def gather_by_loads(self, indices: Value) -> Value:
        """The same with no gather instruction. Indices come faster from memory than out of a vector."""
        listed, found = Pointer.holding(indices), constant(0, self.element * LANES)
        for lane in range(LANES):
            element = self[as_index(listed[lane])]
            found = Value(
                found.type, current().compute(f"insertelement {found.typed}, {element.typed}, i32 {lane}")
            )
        return found

    def store(self, index: Index, vector: Value, count: int) -> None:
        """Store the first `count` lanes."""
        self[index] = vector.lane(0) if count == 1 else vector.shuffle(range(count))

    def prefetch(self, index: Index = 0, *, level: int = 1) -> None:
        """Start bringing a line into the cache of that level. Any address is harmless."""
        current().declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        current().emit(
            f"call void @llvm.prefetch.p0(ptr {(self + index).name}, i32 0, i32 {4 - level}, i32 1)"
        )

    def acquire(self) -> Value:
        """Load atomically, seeing all that the thread which stored this value had written."""
        loaded = current().compute(f"load atomic {self.element}, ptr {self.name} acquire, align 8")
        return Value(self.element, loaded)

    def release(self, value: Value) -> None:
        current().emit(f"store atomic {value.typed}, ptr {self.name} release, align 8")

    def fetch_add(self, amount: Operand) -> Value:
        """Add atomically, and return what was there before."""
        _, amount = matched(constant(0, self.element), amount)
        return Value(
            self.element, current().compute(f"atomicrmw add ptr {self.name}, {amount.typed} acq_rel")
        )

    def call(self, *arguments: "Pointer | Index") -> None:
        """Call the function that this points to."""
        listed = [
            f"ptr {each.name}" if isinstance(each, Pointer) else as_index(each).typed for each in arguments
        ]
        current().emit(f"call void {self.name}({', '.join(listed)})")

    def _load(self, type: Type, index: Index) -> Value:
        return Value(type, current().compute(f"load {type}, ptr {(self + index).name}, align 1"))


# A kernel's parameters are annotated with these.
Int = Annotated[Value, i64]
Bytes = Annotated[Pointer, u8]
Floats = Annotated[Pointer, f32]
Doubles = Annotated[Pointer, f64]
Ints = Annotated[Pointer, i32]
Longs = Annotated[Pointer, i64]
