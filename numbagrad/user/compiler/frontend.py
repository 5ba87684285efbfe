"""Reads a function and all that it calls into Procedures. It works from bytecode, so it needs no source."""

from __future__ import annotations

import inspect
import re
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.core.registry import cpu_target

from numbagrad.user import callees
from numbagrad.user.compiler.inference import UserFunctionType, is_readable, typed_ir
from numbagrad.user.compiler.procedure import Const, Procedure
from numbagrad.user.compiler.translator import Translator, Untranslatable, location_of, typed_const

# What a recursive function is first taken to return. Each guess is corrected by what then comes out.
_RESULT_GUESSES = (types.int64, *(types.UniTuple(types.float64, n) for n in (2, 3, 4)), types.float64[::1], types.none)


class Frontend:
    def __init__(self) -> None:
        self._procedures: dict[tuple[Any, ...], Procedure] = {}
        self._open: dict[Procedure, bool] = {}  # those that are being read, and whether each has been called again

    def type_of(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return types.BaseTuple.from_types([self.type_of(item) for item in value], type(value))
        return UserFunctionType(value, self._result_type) if is_readable(value) else typed_const(value).type

    def bind(self, callee: Any, arguments: Any, keywords: dict[str, Any]) -> list[Any]:
        """One for each parameter. Defaults come as Consts, and `*args` as a list."""
        signature = inspect.signature(callees.python_function(callee), follow_wrapped=False)  # type: ignore[arg-type]
        given = signature.bind(*arguments, **keywords).arguments

        def value_of(name: str, parameter: inspect.Parameter) -> Any:
            if parameter.kind is parameter.VAR_POSITIONAL:
                return list(given.get(name, ()))
            return given[name] if name in given else Const(parameter.default, self.type_of(parameter.default))

        return [value_of(*pair) for pair in signature.parameters.items()]

    def _result_type(self, callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            bound = self.bind(callee, arguments, keywords)
        except TypeError as error:
            raise errors.TypingError(f"{callee.__name__}: {error}") from None
        kinds = [
            types.BaseTuple.from_types(k) if isinstance(k, list) else k.type if isinstance(k, Const) else k
            for k in bound
        ]
        return self.read(callee, tuple(kinds)).result

    def read(self, callee: Any, arguments: tuple[Any, ...]) -> Procedure:
        """For one argument type per parameter."""
        arguments = tuple(map(_unliteral, arguments))
        if callees.is_broadcast(callee) and any(isinstance(kind, types.Array) for kind in arguments):
            of_scalars = self.read(callee, tuple([getattr(kind, "dtype", kind) for kind in arguments]))
            return self.read(_broadcasting(callee, len(arguments), str(of_scalars.result)), arguments)
        arguments, declared = _as_declared(callee, arguments)
        procedure = self._procedures.get((callee, arguments))
        if procedure is None:
            procedure = self._read_anew(callee, arguments, declared)
        elif procedure in self._open:
            self._open[procedure] = True
        return procedure

    def _read_anew(self, callee: Any, arguments: tuple[Any, ...], declared: Any) -> Procedure:
        function: Any = callees.python_function(callee)
        known, guesses = dict(self._procedures), [declared] if declared else list(_RESULT_GUESSES)
        failures: list[Exception] = []
        while guesses and len(failures) < 2 * len(_RESULT_GUESSES):
            procedure = Procedure(function.__name__, [], guess := guesses.pop(0))
            self._procedures, self._open[procedure] = {**known, (callee, arguments): procedure}, False
            try:
                function_ir, typemap, result = typed_ir(
                    function, arguments, callees.declared_locals(callee), self._result_type
                )
                procedure.result = declared or _unliteral(result)
                if not self._open[procedure] or procedure.result == guess:
                    Translator(self, procedure, function_ir, typemap, arguments).translate()
                    has_own = getattr(callee, "_residual", None) or getattr(callee, "_vjp", None)
                    procedure.custom_derivative = callee if has_own else None
                    procedure.options = callees.options(callee)
                    return procedure
                guesses.insert(0, procedure.result)
                failures.append(errors.TypingError(f"the result of the recursive {procedure.name} has no one type"))
            except errors.NumbaError as error:
                failures.append(error)
                guesses = guesses if self._open[procedure] else []
            except BaseException:
                self._procedures = known
                raise
            finally:
                del self._open[procedure]
        self._procedures = known
        raise failures[0]


def _unliteral(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(_unliteral, kind.types)), getattr(kind, "instance_class", None))
    return types.List(kind.dtype) if isinstance(kind, types.List) else types.unliteral(kind)


def _as_declared(callee: Any, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
    """Scalars take the types of the explicit signature that fits best, if there is one, but floats stay double."""

    def cost(signature: Any) -> list[int]:
        pairs = [pair for pair in zip(arguments, signature.args, strict=False) if all(map(_is_scalar, pair))]
        return sorted((cpu_target.typing_context.can_convert(*pair) or 9 for pair in pairs), reverse=True)

    def wide(kind: Any) -> Any:
        return {types.float32: types.float64, types.complex64: types.complex128}.get(kind, kind)

    signatures = [each for each in callees.declared_signatures(callee) if len(each.args) == len(arguments)]
    if not signatures:
        return arguments, None
    best = min(signatures, key=cost)
    chosen = [
        wide(own) if _is_scalar(own) and _is_scalar(given) else given
        for given, own in zip(arguments, best.args, strict=True)
    ]
    return tuple(chosen), wide(best.return_type) if _is_scalar(best.return_type) else None


def _is_scalar(kind: Any) -> bool:
    return isinstance(kind, types.Number | types.Boolean)


@cache
def _broadcasting(callee: Any, count: int, result: str) -> FunctionType:
    """A function that calls a scalar one on each element of its arguments."""
    names = ", ".join(f"x{k}" for k in range(count))
    source = f"""def broadcast({names}):
        shape = np.broadcast_shapes({", ".join(f"np.shape(x{k})" for k in range(count))})
        {"; ".join(f"flat{k} = np.broadcast_to(np.asarray(x{k}), shape).copy().ravel()" for k in range(count))}
        out = np.empty(flat0.size, dtype)
        for index in range(out.size):
            out[index] = callee({", ".join(f"flat{k}[index]" for k in range(count))})
        return out.reshape(shape)"""
    namespace = {"np": np, "callee": callee, "dtype": np.dtype(result).type, "__name__": __name__}
    exec(source, namespace)
    return namespace["broadcast"]


def short_error(error: Exception, name: str, otherwise: str = "") -> TypeError:
    """Numba's long message, cut down to the cause and the innermost of the user's lines."""
    if isinstance(error, Untranslatable):
        cause, location = error.args
    else:
        text = re.sub(r"\x1b\[\d+m", "", str(error))
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in ")]
        cause = lines[0] if lines else type(error).__name__
        if called := re.match(
            r"No implementation of function \w+\(<(?:built-in function|function|ufunc|class) '?([\w.]+)", cause
        ):
            cause = f"Numba has no {called[1]}{lines[1][lines[1].find('(') :] if lines[1:] else ''}"
        places = re.findall(r'^File "([^"]+)", line (\d+)', text, re.MULTILINE)
        places += re.findall(r"Raised from (.+) \((\d+)\)", text)
        cause = cause.partition(". Raised from")[0]
        own = [(file, int(line)) for file, line in places if not re.search(r"[/\\]numba(grad)?[/\\]", file)]
        location = location_of(*own[0]) if own else otherwise or "an unknown line"
    return TypeError(
        f"cannot compile {name}: {cause[:300]}\n  at {location}\nWrite that line with what Numba supports in nopython "
        "mode, or wrap the function in numbagrad.custom_op with a VJP of your own."
    )
