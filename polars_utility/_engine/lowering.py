"""The Numba types and LLVM instructions behind `lanes`."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from polars_utility._engine import lanes
from polars_utility._engine.lanes import WIDTH

F64, F32 = ir.DoubleType(), ir.FloatType()
I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
_STORED = {lanes.FLOAT64: (F64, 8), lanes.FLOAT32: (F32, 4), lanes.INT64: (I64, 8)}


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, element: Any) -> None:
        self.element = element
        super().__init__(name=f"lanes({name})")


DOUBLES, SINGLES = LanesType("float64", F64), LanesType("float32", F32)
MASK = LanesType("bool", ir.IntType(1))


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, _vector(kind.element))


register_model(LanesType)(_LanesModel)


def _vector(element: Any) -> Any:
    return ir.VectorType(element, WIDTH)


def _repeat(b: Any, value: Any) -> Any:
    first = b.insert_element(ir.Constant(_vector(value.type), ir.Undefined), value, I32(0))
    return b.shuffle_vector(first, first, ir.Constant(_vector(I32), [0] * WIDTH))


def _convert(b: Any, value: Any, target: Any) -> Any:
    """Convert a number or a vector to the element type `target`."""
    is_vector = isinstance(value.type, ir.VectorType)
    source = value.type.element if is_vector else value.type
    result = _vector(target) if is_vector else target
    if source == target:
        return value
    if isinstance(source, ir.IntType):
        return b.sitofp(value, result)
    if isinstance(target, ir.IntType):
        whole = b.fptosi(value, _vector(I32))
        return b.sext(whole, result) if target.width > 32 else b.trunc(whole, result)
    return b.fpext(value, result) if target == F64 else b.fptrunc(value, result)


def _as_lanes(b: Any, value: Any, element: Any) -> Any:
    value = _convert(b, value, element)
    return value if isinstance(value.type, ir.VectorType) else _repeat(b, value)


def _llvm(b: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    full_name = f"llvm.{name}.v{WIDTH}{kind.element.intrinsic_name}"
    return b.call(cgutils.get_or_insert_function(b.module, signature, full_name), args)


def _pointer(b: Any, address: Any, kind: Any) -> Any:
    return b.inttoptr(address, kind.as_pointer())


def _slot_fits(b: Any, size: Any, _: Any, slot: Any, *__: Any) -> Any:
    return b.icmp_unsigned("<", slot, b.udiv(size, I64(WIDTH)))


def _indices_fit(b: Any, size: Any, _: Any, index: Any) -> Any:
    low = b.fcmp_ordered(">=", index, _repeat(b, F64(0)))
    fit = b.and_(low, b.fcmp_ordered("<", index, _as_lanes(b, size, F64)))
    return b.icmp_signed("==", _bits(b, fit), I64(2**WIDTH - 1))


# What `NUMBA_BOUNDSCHECK=1` verifies, from the size of a function's array and its arguments.
_IN_BOUNDS: dict[Any, Callable[..., Any]] = {
    lanes.fetch: _slot_fits,
    lanes.stash: _slot_fits,
    lanes.gather: _indices_fit,
    lanes.require: lambda b, size, condition: condition,
}


def _define(function: Any, result: Callable[..., Any], body: Callable[..., Any], *on: Any) -> None:
    """Give `function` a type and a body: `result(*types)` and `body(builder, *values)`.

    Arrays reach the body as pointers to their data, and integers as 64 bits.
    """

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            returned = result(*args)
            return returned and returned(*map(types.unliteral, args))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, size = [], None
        for kind, value in zip(signature.args, args, strict=True):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                value, size = array.data, array.nitems
            elif isinstance(kind, types.Integer):
                value = context.cast(builder, value, kind, types.int64)
            values.append(value)
        if config.BOUNDSCHECK and function in _IN_BOUNDS:
            with builder.if_then(builder.not_(_IN_BOUNDS[function](builder, size, *values))):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        returned = body(builder, *values)
        return context.get_dummy_value() if signature.return_type == types.none else returned

    infer_global(function, types.Function(Template))
    for pattern in on or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def _returns(kind: Any) -> Callable[[Any], Any]:
    def register(body: Any) -> Any:
        _define(getattr(lanes, body.__name__[1:]), lambda *_: kind, body)
        return body

    return register


def _common(*kinds: Any) -> Any:
    """The one lanes type among the arguments, the rest being plain numbers."""
    others = {kind for kind in kinds if not isinstance(kind, types.Number)}
    return others.pop() if len(others) == 1 and others <= {DOUBLES, SINGLES, MASK} else None


def _aligned(b: Any, *values: Any) -> list[Any]:
    element = next(v.type.element for v in values if isinstance(v.type, ir.VectorType))
    return [_as_lanes(b, value, element) for value in values]


def _lanewise(function: Any, body: Any, *on: Any, gives: Any = None) -> None:
    _define(
        function,
        lambda *kinds: _common(*kinds) and (gives or _common(*kinds)),
        lambda b, *values: body(b, *_aligned(b, *values)),
        *on,
    )


def _instruction(name: str, *first: str) -> Callable[..., Any]:
    return lambda b, *values: getattr(b, name)(*first, *values)


_BINARY = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _lanewise(getattr(operator, _name), _instruction(_code), *_BINARY)
    _lanewise(getattr(operator, f"i{_name}"), _instruction(_code), *_BINARY)
for _name in ("and", "or"):
    _lanewise(getattr(operator, f"{_name}_"), _instruction(f"{_name}_"), *_BINARY)
    _lanewise(getattr(operator, f"i{_name}"), _instruction(f"{_name}_"), *_BINARY)
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _lanewise(getattr(operator, _name), _instruction("fcmp_ordered", _code), *_BINARY, gives=MASK)
_lanewise(operator.neg, _instruction("fneg"), (LanesType,))
_lanewise(operator.invert, lambda b, x: b.xor(x, ir.Constant(x.type, [1] * WIDTH)), (LanesType,))
_lanewise(abs, lambda b, x: _llvm(b, "fabs", x), (LanesType,))
_lanewise(lanes.larger, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_lanewise(lanes.smaller, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_lanewise(lanes.multiply_add, lambda b, *xyz: _llvm(b, "fmuladd", *xyz))
_lanewise(lanes.square_root, lambda b, x: _llvm(b, "sqrt", x))
_lanewise(lanes.rounded_down, lambda b, x: _llvm(b, "floor", x))
_define(lanes.require, lambda _: types.none, lambda *_: None)
_define(lanes.address_of, lambda _: types.int64, lambda b, data: b.ptrtoint(data, I64))
_define(lanes.doubles, lambda _: DOUBLES, lambda b, x: _as_lanes(b, x, F64))
_define(lanes.singles, lambda _: SINGLES, lambda b, x: _as_lanes(b, x, F32))
_define(
    lanes.where,
    lambda _, *kinds: _common(*kinds),
    lambda b, mask, *values: b.select(mask, *_aligned(b, *values)),
)


def _slot(b: Any, data: Any, slot: Any) -> Any:
    return b.bitcast(
        b.gep(data, [b.mul(slot, I64(WIDTH))]), _vector(data.type.pointee).as_pointer()
    )


_define(
    lanes.fetch,
    lambda array, _: DOUBLES if array.dtype == types.float64 else SINGLES,
    lambda b, data, slot: b.load(_slot(b, data, slot), align=1),
)


class _VolatileStore(ir.StoreInstr):  # type: ignore[misc]
    """Stops LLVM from turning a running maximum into a masked store, which AMD runs very slowly."""

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


@_returns(types.none)
def _stash(b: Any, data: Any, slot: Any, value: Any) -> None:
    store = b.store(_as_lanes(b, value, data.type.pointee), _slot(b, data, slot), align=1)
    store.__class__ = _VolatileStore


@_returns(types.int64)
def _bits(b: Any, mask: Any) -> Any:
    return b.zext(b.bitcast(mask, ir.IntType(WIDTH)), I64)


@_returns(types.int64)
def _lowest_bit(b: Any, number: Any) -> Any:
    return b.cttz(number, ir.IntType(1)(0))


def _fold(b: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        picks = (ir.Constant(ir.VectorType(I32, half), [*range(i, i + half)]) for i in (0, half))
        value = combine(*(b.shuffle_vector(value, value, pick) for pick in picks))
    return _convert(b, b.extract_element(value, I32(0)), F64)


@_returns(types.float64)
def _add_up(b: Any, value: Any) -> Any:
    return _fold(b, value, b.fadd)


@_returns(types.float64)
def _accumulate(b: Any, total: Any, number: Any) -> Any:
    return b.fadd(total, number, flags=["reassoc"])


@_returns(types.float64)
def _largest_lane(b: Any, value: Any) -> Any:
    return _fold(b, value, lambda x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


@_returns(DOUBLES)
def _two_to_the(b: Any, whole: Any) -> Any:
    # Adding 2**52 leaves the biased exponent in the low bits of the mantissa.
    biased = b.bitcast(b.fadd(whole, _repeat(b, F64(2.0**52 + 1023))), _vector(I64))
    return b.bitcast(b.shl(biased, _repeat(b, I64(52))), _vector(F64))


@_returns(DOUBLES)
def _exponent_of(b: Any, value: Any) -> Any:
    biased = b.lshr(b.bitcast(value, _vector(I64)), _repeat(b, I64(52)))
    # The reverse of `_two_to_the`: these are the bits of 2**52 plus the biased exponent.
    shifted = b.bitcast(b.or_(biased, _repeat(b, I64(0x433 << 52))), _vector(F64))
    return b.fsub(shifted, _repeat(b, F64(2.0**52 + 1023)))


def _assemble(b: Any, element: Any, lane_value: Callable[[int], Any]) -> Any:
    result = ir.Constant(_vector(element), ir.Undefined)
    for lane in range(WIDTH):
        result = b.insert_element(result, lane_value(lane), I32(lane))
    return result


@_returns(DOUBLES)
def _gather(b: Any, data: Any, index: Any) -> Any:
    whole = _convert(b, index, I32)
    return _assemble(b, F64, lambda i: b.load(b.gep(data, [b.extract_element(whole, I32(i))])))


@contextmanager
def _case(b: Any, selector: Any, value: int, done: Any) -> Iterator[None]:
    with b.if_then(b.icmp_signed("==", selector, I64(value))):
        yield
        b.branch(done)


def _resume(b: Any, done: Any) -> None:
    b.branch(done)
    b.position_at_end(done)


@_returns(types.float64)
def _read_number(b: Any, address: Any, kind: Any) -> Any:
    result, done = cgutils.alloca_once(b, F64), b.append_basic_block()
    for code, (element, _) in _STORED.items():
        with _case(b, kind, code, done):
            b.store(_convert(b, b.load(_pointer(b, address, element), align=1), F64), result)
    _resume(b, done)
    return b.load(result)


def _read_strided(b: Any, address: Any, stride: Any, element: Any) -> Any:
    def at(lane: int) -> Any:
        return b.load(_pointer(b, b.add(address, b.mul(stride, I64(lane))), element), align=1)

    return _assemble(b, element, at)


@_returns(DOUBLES)
def _read_lanes(b: Any, address: Any, stride: Any, kind: Any, count: Any) -> Any:
    result, done = cgutils.alloca_once(b, _vector(F64)), b.append_basic_block()
    with b.if_then(b.icmp_signed("==", count, I64(WIDTH)), likely=True):
        for code, (element, size) in _STORED.items():
            with _case(b, kind, code, done):
                with _case(b, stride, size, done):
                    adjacent = b.load(_pointer(b, address, _vector(element)), align=1)
                    b.store(_convert(b, adjacent, F64), result)
                with _case(b, stride, 0, done):
                    constant = b.load(_pointer(b, address, element), align=1)
                    b.store(_as_lanes(b, constant, F64), result)
                b.store(_convert(b, _read_strided(b, address, stride, element), F64), result)
    partial = b.bitcast(spare := cgutils.alloca_once(b, _vector(F64)), F64.as_pointer())
    with cgutils.for_range(b, count) as loop:
        number = _read_number(b, b.add(address, b.mul(stride, loop.index)), kind)
        with cgutils.for_range(b, I64(WIDTH), start=loop.index) as rest:
            b.store(number, b.gep(partial, [rest.index]))
    b.store(b.load(spare), result)
    _resume(b, done)
    return b.load(result)


@_returns(DOUBLES)
def _read_codes(b: Any, address: Any, size: Any, count: Any) -> Any:
    result, done = cgutils.alloca_once(b, _vector(I32)), b.append_basic_block()
    for element in (I8, I16, I32, I64):
        with _case(b, size, element.width // 8, done):
            codes = cgutils.alloca_once_value(b, ir.Constant(_vector(element), None))
            with b.if_else(b.icmp_signed("==", count, I64(WIDTH)), likely=True) as (whole, part):
                with whole:
                    b.store(b.load(_pointer(b, address, _vector(element)), align=1), codes)
                with part:
                    cgutils.raw_memcpy(b, codes, _pointer(b, address, I8), count, size)
            resize = b.zext if element.width < 32 else b.trunc
            b.store(resize(b.load(codes), _vector(I32)), result)
    _resume(b, done)
    return _convert(b, b.load(result), F64)


def _write(b: Any, address: Any, stride: Any, count: Any, value: Any, size: int) -> None:
    whole = b.and_(b.icmp_signed("==", count, I64(WIDTH)), b.icmp_signed("==", stride, I64(size)))
    with b.if_else(whole, likely=True) as (at_once, one_by_one):
        with at_once:
            b.store(value, _pointer(b, address, value.type), align=1)
        with one_by_one:
            element = value.type.element
            spilled = b.bitcast(cgutils.alloca_once_value(b, value), element.as_pointer())
            with cgutils.for_range(b, count) as loop:
                target = _pointer(b, b.add(address, b.mul(stride, loop.index)), element)
                b.store(b.load(b.gep(spilled, [loop.index])), target, align=1)


@_returns(types.none)
def _write_lanes(b: Any, address: Any, stride: Any, count: Any, value: Any) -> None:
    _write(b, address, stride, count, value, 8)


@_returns(types.none)
def _write_codes(b: Any, address: Any, size: Any, count: Any, value: Any) -> None:
    done = b.append_basic_block()
    for element in (I8, I16, I32, I64):
        with _case(b, size, element.width // 8, done):
            _write(b, address, size, count, _convert(b, value, element), element.width // 8)
    _resume(b, done)


@_returns(types.none)
def _prefetch(b: Any, address: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = cgutils.get_or_insert_function(b.module, signature, "llvm.prefetch.p0")
    b.call(function, [_pointer(b, address, I8), I32(0), I32(3), I32(1)])


def define_external(stub: Any, symbol: str) -> None:
    """Make `stub` call a Cython function by its symbol, which a cached kernel can find."""

    def body(b: Any, *args: Any) -> Any:
        signature = ir.FunctionType(F64, [F64] * len(args) + [I32])
        function = cgutils.get_or_insert_function(b.module, signature, symbol)
        return b.call(function, [*(_convert(b, arg, F64) for arg in args), I32(0)])

    _define(stub, lambda *_: types.float64, body)


@_returns(types.float64)
def _call(b: Any, address: Any, *args: Any) -> Any:
    return b.call(_pointer(b, address, ir.FunctionType(F64, [F64, F64, F64.as_pointer()])), args)
