"""Runs the PTX that NVVM really makes, with NVIDIA's own maths functions in it, by translating it to C."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from numbagrad.kernels import cache as disk
from numbagrad.kernels.fingerprint import digest

from . import kernels
from .instructions import Instruction, bits, holder, identifier, width_of

_FOLDER = Path(__file__).parent
_IGNORED = re.compile(r"//.*|^\.(version|target|address_size).*|\.pragma.*", re.MULTILINE)
_PIECE = re.compile(
    r"\s*(?:(?P<function>(?:\.\w+\s+)*\.(?:entry|func)\b[^{;]*[{;])|(?P<brace>[{}])|(?P<label>[\w$]+):"
    r"|(?P<statement>[^;]*);)"
)
_VARIABLE = re.compile(r"\.(?P<kind>[subf]\d+) (?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?(?: = \{?(?P<values>[^}]*)\}?)?$")
_MACHINE = ("checked", "thread_index", "block_index", "block_count", "barrier", "shuffle")
_OPTIONS = ["-xc", "-w", "-O0", "-frounding-math", "-ffp-contract=off", "-shared", "-fPIC"]


def _function(head):
    """Parameters, and a result, are passed by address."""
    parameters = list(map(identifier, re.findall(r"\.param[^,)]*?([\w$]+)(?:\[\d+\])?\s*[,)]", head)))
    if ".entry" in head:
        places = "".join(f"u64 *{name} = words + {k};" for k, name in enumerate(parameters))
        return f"void entry(u64 *words) {{ u64 carry; {places}"
    name = identifier(re.search(r"\.func\s*(?:\([^)]*\))?\s*([\w$]+)", head)[1])
    prototype = f"static void {name}({', '.join(f'void *{each}' for each in parameters)})"
    return prototype + ("{ u64 carry;" if head.endswith("{") else ";")


def _registers(declaration):
    names = []
    for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"^\.reg\s*\.\w+", "", declaration)):
        names += [f"{identifier(name)}{k}" for k in range(int(count))] if count else [identifier(name)]
    return f"u64 {', '.join(names)};"


def _instruction(statement):
    guard, name, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", statement).groups()
    if name.startswith("call"):
        result, function, arguments = re.fullmatch(r"(?:\((\w+)\), ?)?([\w$]+), ?\((.*)\)", rest).groups()
        code = f"{identifier(function)}({', '.join(filter(None, [result, arguments.strip()]))});"
    else:
        code = Instruction(name, [each.strip() for each in re.findall(r"\s*(\{[^}]*\}|[^,]+)", rest)]).as_c()
    return f"if ({bits(guard) if guard else 1}) {{ {code} }}"


def translated(ptx):
    lines, shared_bytes = [(_FOLDER / "ptx.h").read_text()], 0
    for piece in _PIECE.finditer(_IGNORED.sub("", ptx)):
        statement = " ".join((piece["statement"] or "").split())
        if piece["function"]:
            lines.append(_function(piece["function"]))
        elif piece["brace"] or piece["label"]:
            lines.append(piece["brace"] or f"{identifier(piece['label'])}:;")
        elif statement.startswith(".reg"):
            lines.append(_registers(statement))
        elif statement.startswith("."):
            kind, name, count, values = _VARIABLE.search(statement).groups()
            if ".shared" in statement:  # its name stands for its offset
                lines.append(f"enum {{ {identifier(name)} = {shared_bytes} }};")
                shared_bytes += int(count or 1) * width_of(kind) // 8
            else:
                lasting = "static" if ".global" in statement or ".const" in statement else ""
                variable = f"{lasting} _Alignas(16) {holder(kind)} {identifier(name)}[{count or 1}]"
                lines.append(f"{variable} = {{{values}}};" if values else f"{variable};")
        elif statement:
            lines.append(_instruction(statement))
    return "\n".join(lines)


@cache
def _version():
    return digest(*((_FOLDER / name).read_bytes() for name in ("ptx.py", "ptx.h", "instructions.py")))


def load(ptx, symbol, word_count):
    """`ptx()` gives the code."""
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, f"{symbol}.so")

        def build():
            subprocess.run(["cc", *_OPTIONS, "-", "-o", built, "-lm"], input=translated(code).encode(), check=True)
            return built.read_bytes()

        code = disk.fetch(disk.key_of("ptx", symbol), lambda: ptx().encode())[0].decode()
        built.write_bytes(disk.fetch(disk.key_of(_version(), symbol), build)[0])
        library = ctypes.CDLL(str(built))
    functions = [ctypes.cast(getattr(kernels.machine(), name), ctypes.c_void_p).value for name in _MACHINE]
    (ctypes.c_void_p * 7).in_dll(library, "machine")[:] = [*functions, ctypes.addressof(kernels.shared_memory)]
    cooperates, shared_bytes = (
        bool(re.search(r"\b(bar|barrier|shfl)\.", code)),
        kernels.SHARED_BYTES * (".shared" in code),
    )
    return kernels.HostKernel(ctypes.cast(library.entry, ctypes.c_void_p).value, word_count, cooperates, shared_bytes)
