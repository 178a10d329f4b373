"""How kernels are compiled and cached.

By default, numba optimises every function and makes machine code of it, and does both again in each of its
callers. Here a kernel is only translated, and the rest is done once, for the entry that Python calls.
"""

import atexit
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import cgutils, codegen, compiler
from numba.core.typing import templates
from numba.extending import lower_builtin

from depthwall.cache import get_cache_root
from oracle.kernels.pointers import FORMULA, to_numba_type


@cache
def get_cache_directory() -> Path:
    """Named after all kernel sources, because numba notices an edit only in a function's own file."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    name = hashlib.sha256(sources + f"{numba.__version__} {sys.version}".encode()).hexdigest()[:16]
    directory = get_cache_root() / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = Path(tempfile.mkdtemp(prefix="depthwall-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


@contextmanager
def _use_cache_directory() -> Iterator[None]:
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(get_cache_directory())
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous_directory


def entry[F: Callable[..., Any]](function: F) -> F:
    """A function that Python calls. It alone sees arrays, and hands the kernels pointers into them."""
    with _use_cache_directory():
        return cast(
            F, numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
        )


def compile_entry(function: Any, signature: str) -> None:
    """Compile eagerly, instead of at the first call."""
    function.compile(signature)


def formula(function: Callable[..., int]) -> Any:
    with _use_cache_directory():
        return numba.cfunc(FORMULA, cache=True, error_model="numpy", _nrt=False)(function)


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into its callers."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("optsize")  # loops are short, and unrolling slows them
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _translate_kernel(context: Any, function: Callable[..., Any], signature: Any, is_inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
    library = _LinkOnlyLibrary(context.codegen(), function.__name__)
    return compiler.compile_extra(
        context.typing_context, context, function, signature.args, signature.return_type, flags, {}, library
    )


def _register_kernel[F: Callable[..., Any]](function: F, is_inlined: bool) -> F:
    *arguments, result = map(to_numba_type, function.__annotations__.values())
    signature = result(*arguments)

    class KernelTyping(templates.ConcreteTemplate):  # type: ignore[misc]
        key, cases = function, (signature,)

    def emit_call(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if builder.module.name.partition("$")[0] == function.__qualname__:  # it calls itself
            status, value = context.call_conv.call_function(
                builder, builder.function, result, arguments, args
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return value
        compiled_kernel = _translate_kernel(
            numba.core.registry.cpu_target.target_context, function, signature, is_inlined
        )
        context.add_linking_libs([compiled_kernel.library])
        return context.call_internal(builder, compiled_kernel.fndesc, signature, args)

    templates.infer_global(function, numba.types.Function(KernelTyping))
    lower_builtin(function, *arguments)(emit_call)
    return function


def kernel[F: Callable[..., Any]](function: F) -> F:
    """A function that only compiled code calls. Its annotations are its types, and it may call itself."""
    return _register_kernel(function, is_inlined=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """A kernel that is always inlined."""
    return _register_kernel(function, is_inlined=True)
