"""The CUDA target's own LLVM IR, compiled for the host, with a check before each load and store."""

import ctypes
import ctypes.util
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import scipy.special

from numbagrad.cpu.host import target_machine
from numbagrad.kernels import cache as disk
from numbagrad.kernels.fingerprint import digest

SHARED_BYTES = 48 << 10
shared_memory = ctypes.create_string_buffer(SHARED_BYTES)
_OWN = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "thread_index",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "block_index",
    "llvm.nvvm.read.ptx.sreg.nctaid.x": "block_count",
    "llvm.nvvm.barrier0": "barrier",
    "__nv_umul64hi": "high_product",
}
_AS_IR = {
    "llvm.nvvm.shfl.sync.i32": """
        declare i32 @standin_shuffle(i32, i32, i32, i32, i32)
        define {i32, i1} @NAME(i32 %mask, i32 %mode, i32 %value, i32 %lane, i32 %clamp) {
          %got = call i32 @standin_shuffle(i32 %mask, i32 %mode, i32 %value, i32 %lane, i32 %clamp)
          %pair = insertvalue {i32, i1} {i32 0, i1 true}, i32 %got, 0
          ret {i32, i1} %pair
        }""",
    **{
        f"llvm.nvvm.atomic.load.add.f{bits}.p1f{bits}": f"""
        define {kind} @NAME(ptr %place, {kind} %value) {{
          %old = load {kind}, ptr %place, align {bits // 8}
          %new = fadd {kind} %old, %value
          store {kind} %new, ptr %place, align {bits // 8}
          ret {kind} %old
        }}"""
        for bits, kind in ((32, "float"), (64, "double"))
    },
}
_TYPE = r"<\d+ x \w+>|\w+"
_ACCESS = re.compile(
    rf"^(?P<head>\s*(?:%\S+ = load (?P<loaded>{_TYPE}),|store (?P<stored>{_TYPE}) .*,"
    rf"|%\S+ = (?:cmpxchg|atomicrmw \w+)))"
    rf" ptr (?P<place>%[\w.$-]+|%\"[^\"]+\")(?P<tail>,(?: (?P<swapped>i\d+))?.* align (?P<alignment>\d+).*)$",
    re.MULTILINE,
)
_kept = []


@cache
def machine():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("machine.c"), Path(folder, "machine.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-Wall", "-Werror", source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    word, pointer, number = ctypes.c_uint64, ctypes.c_void_p, ctypes.c_int
    for name, result, parameters in (
        ("allocate", word, (word, number)),
        ("release", None, (word,)),
        ("device_of", number, (word,)),
        ("last_failure", ctypes.c_char_p, ()),
        ("on_host", pointer, (word, word, word, number)),
        ("launch", number, (pointer, pointer, number, number, number, number, pointer, number)),
    ):
        getattr(library, name).restype, getattr(library, name).argtypes = result, parameters
    for name in (*_OWN.values(), "checked", "shuffle"):
        llvm.add_symbol(f"standin_{name}", ctypes.cast(getattr(library, name), pointer).value)
    llvm.add_symbol("standin_shared", ctypes.addressof(shared_memory))
    return library


def _provide(name):
    """A function of libdevice: the C library's of that name, or else SciPy's."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    function = getattr(libm, name, None)
    if function is None:
        is_single = not hasattr(scipy.special, name)
        kind, special = (
            ctypes.c_float if is_single else ctypes.c_double,
            getattr(scipy.special, name[: -is_single or None]),
        )
        function = ctypes.CFUNCTYPE(kind, kind)(lambda x: float(special(x)))
    _kept.append(function)
    llvm.add_symbol(f"standin_nv_{name}", ctypes.cast(function, ctypes.c_void_p).value)


def _for_host(text):
    text = re.sub(r"^(target |!nvvm|@\"?llvm\.used).*$| addrspace\(\d\)", "", text, flags=re.MULTILINE)
    for name, own in _OWN.items():
        text = text.replace(f'@"{name}"', f'@"standin_{own}"')
    for name, definition in _AS_IR.items():
        if f'@"{name}"' in text:
            own = name.replace(".", "_")
            text = re.sub(rf'^declare .*@"{name}".*$', "", text, flags=re.MULTILINE).replace(f'@"{name}"', f"@{own}")
            text += definition.replace("NAME", own).replace("define", "define linkonce_odr")
    return text.replace('@"__nv_', '@"standin_nv_')


def _size_of(kind):
    lanes, _, element = kind.strip("<>").rpartition(" x ")
    return int(lanes or 1) * ({"half": 2, "float": 4, "double": 8, "ptr": 8}.get(element) or -(-int(element[1:]) // 8))


def _with_checks(text):
    def checked(access):
        if "@table" in text and re.search(
            rf"{re.escape(access['place'])} = getelementptr .*@table", text
        ):  # part of the kernel itself
            return access[0]
        size, name = _size_of(access["loaded"] or access["stored"] or access["swapped"]), f"%checked{access.start()}"
        call = f"  {name} = call ptr @standin_checked(ptr {access['place']}, i64 {size}, i64 {access['alignment']})"
        return f"{call}\n{access['head']} ptr {name}{access['tail']}"

    text = re.sub(r"^attributes (#\d+) = .*$", r"attributes \1 = { nounwind }", text, flags=re.MULTILINE)
    return _ACCESS.sub(checked, text) + "\ndeclare ptr @standin_checked(ptr, i64, i64)"


def _in_shared_memory(text):
    """All shared arrays in one place, which is poisoned between blocks."""
    offset = 0
    for line, name, count in re.findall(r'^((@"shared\d+") = .*\[(\d+) x i32\].*)$', text, flags=re.MULTILINE):
        text = text.replace(line, "").replace(name, f"getelementptr (i8, ptr @standin_shared, i64 {offset})")
        offset += 4 * int(count)
    assert offset <= SHARED_BYTES
    return text + "\n@standin_shared = external global i8"


_target = cache(target_machine)


def object_code(modules, symbol, entry, word_count):
    module, *others = (llvm.parse_assembly(_in_shared_memory(_for_host(text))) for text in modules)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    module.triple, module.data_layout = _target().triple, str(_target().target_data)
    with llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(speed_level=0)) as passes:
        manager = llvm.create_new_module_pass_manager()  # just enough to get Numba's variables out of memory
        manager.add_always_inliner_pass(), manager.add_global_dead_code_eliminate_pass(), manager.add_sroa_pass()
        manager.add_simplify_cfg_pass(), manager.add_aggressive_dce_pass()
        manager.run(module, passes)
    loads = [f"%p{k} = getelementptr i64, ptr %words, i64 {k}\n%w{k} = load i64, ptr %p{k}" for k in range(word_count)]
    call = f"call void @{symbol}({', '.join(f'i64 %w{k}' for k in range(word_count))})"
    caller = "\n".join([f"define void @{entry}(ptr %words) {{", *loads, call, "ret void", "}"])
    text = _with_checks(str(module)).replace(f"define void @{symbol}", f"define internal void @{symbol}")
    return _target().emit_object(llvm.parse_assembly(f"{text}\n{caller}"))


@cache
def _engine():
    machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


class HostKernel(NamedTuple):
    address: int
    word_count: int
    cooperates: bool
    shared_bytes: int


@cache
def _version():
    return digest(Path(__file__).read_bytes())


def load(modules, symbol, word_count, variant=""):
    """`modules()` gives the IR. A `variant` of a kernel, which a test has tampered with, needs a name."""
    key = disk.key_of(_version(), symbol, variant)
    entry = f"standin_entry_{key}"
    code, _ = disk.fetch(key, lambda: object_code(modules(), symbol, entry, word_count))
    if not _engine().get_function_address(entry):
        for name in re.findall(rb"standin_nv_(\w+)", code):
            _provide(name.decode())
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
    cooperates = b"standin_barrier" in code or b"standin_shuffle" in code
    return HostKernel(
        _engine().get_function_address(entry), word_count, cooperates, SHARED_BYTES * (b"standin_shared" in code)
    )
