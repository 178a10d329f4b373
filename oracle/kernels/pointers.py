"""Pointers and structs for numba. Unlike its arrays they cost nothing to pass, and little to compile."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAliasType, cast, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate
from numpy.typing import NDArray

CELLS, WORDS = types.CPointer(types.int32), types.CPointer(types.int64)
type Cells = Annotated[Any, CELLS]
type Words = Annotated[Any, WORDS]
FORMULA = types.int64(types.int64, CELLS, types.int64, CELLS)
"""(operation, values, length, result) -> the result's length, or -1 if the step fails."""


def to_numba_type(annotation: Any) -> Any:
    """numba's type for an annotation."""
    if isinstance(annotation, TypeAliasType):
        return to_numba_type(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is tuple:
        return types.Tuple(list(map(to_numba_type, get_args(annotation))))
    scalar_types = {int: types.int64, bool: types.boolean, float: types.float64, None: types.none}
    return scalar_types.get(annotation, annotation)


class _Struct(types.Type):  # type: ignore[misc]
    """A pointer to named fields, of a word each."""

    def __init__(self, layout: type) -> None:
        super().__init__(layout.__name__)
        self.fields = {name: to_numba_type(annotation) for name, annotation in layout.__annotations__.items()}

    def can_convert_to(self, _typing: Any, other: Any) -> Any:
        return Conversion.safe if other == WORDS else None

    def get_field_pointer(self, context: Any, builder: Any, pointer: Any, name: str) -> Any:
        word = builder.gep(pointer, [ir.IntType(64)(list(self.fields).index(name))])
        return builder.bitcast(word, context.get_value_type(self.fields[name]).as_pointer())


def struct[T](layout: type[T]) -> type[T]:
    """Makes a class of annotations into a type for kernels."""
    return cast(type[T], _Struct(layout))


def pack_struct(layout: Any, **fields: int | NDArray[Any]) -> NDArray[np.int64]:
    """A struct's words. It points into the arrays that it is given, so the caller must keep them."""
    values = [fields[name] for name in layout.fields]
    return np.array([value if isinstance(value, int) else value.ctypes.data for value in values], np.int64)


class _FieldTyping(AttributeTemplate):  # type: ignore[misc]
    key = _Struct

    def generic_resolve(self, layout: _Struct, name: str) -> Any:
        return layout.fields.get(name)


def _create_data_model(manager: Any, layout: _Struct) -> Any:
    return extending.models.PrimitiveModel(manager, layout, ir.IntType(64).as_pointer())


def _load_field(context: Any, builder: Any, layout: _Struct, pointer: Any, name: str) -> Any:
    return builder.load(layout.get_field_pointer(context, builder, pointer, name))


def _store_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    builder.store(args[1], signature.args[0].get_field_pointer(context, builder, args[0], name))


extending.infer_getattr(_FieldTyping)
extending.register_model(_Struct)(_create_data_model)
extending.lower_getattr_generic(_Struct)(_load_field)
extending.lower_setattr_generic(_Struct)(_store_field)
extending.lower_cast(_Struct, types.CPointer)(lambda _context, _builder, _layout, _words, pointer: pointer)


def instruction(define_intrinsic: Callable[..., Any]) -> Callable[..., Any]:
    """`define` takes types, and returns a signature and a function that emits the code."""
    return cast(Callable[..., Any], extending.intrinsic(define_intrinsic))


@instruction
def offset_pointer(_typing: Any, array: Any, offset: Any) -> Any:
    """A pointer `offset` items into an array, or past a pointer or a struct."""
    is_array, is_struct = isinstance(array, types.Array), isinstance(array, _Struct)

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        base = context.make_array(array)(context, builder, args[0]).data if is_array else args[0]
        stride = ir.IntType(64)(len(array.fields) if is_struct else 1)
        return builder.gep(base, [builder.mul(args[1], stride)])

    return (array if is_struct else types.CPointer(array.dtype))(array, types.int64), emit_code


def _reinterpret_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    emit_conversion = builder.inttoptr if isinstance(args[-1].type, ir.IntType) else builder.bitcast
    return emit_conversion(args[-1], context.get_value_type(signature.return_type))


@instruction
def as_cells(_typing: Any, pointer: Any) -> Any:
    """`pointer` is a pointer or an address, here and in the next two."""
    return CELLS(pointer), _reinterpret_pointer


@instruction
def as_words(_typing: Any, pointer: Any) -> Any:
    return WORDS(pointer), _reinterpret_pointer


@instruction
def as_struct(_typing: Any, layout: Any, pointer: Any) -> Any:
    return layout.instance_type(layout, pointer), _reinterpret_pointer


@instruction
def get_address(_typing: Any, pointer: Any) -> Any:
    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], ir.IntType(64))

    return types.int64(pointer), emit_code


def _emit_call(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    function = ir.FunctionType(ir.IntType(64), [arg.type for arg in args[1:]])
    return builder.call(builder.inttoptr(args[0], function.as_pointer()), args[1:])


@instruction
def call_formula(_typing: Any, address: Any, op: Any, values: Any, length: Any, result: Any) -> Any:
    """Call by address: a function passed as an argument would keep the caller out of the disk cache."""
    return types.int64(types.int64, *FORMULA.args), _emit_call


@instruction
def call_host(_typing: Any, address: Any, request: Any) -> Any:
    return types.int64(types.int64, types.int64), _emit_call
