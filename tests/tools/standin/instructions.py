"""One instruction of PTX as C, for those that NVVM makes of our kernels. The `.approx` ones are computed exactly."""

import re

_TYPE = re.compile(r"[subf](8|16|32|64)|pred")
_ROUNDING = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}  # x86-64's, for fesetround
_TO_WHOLE = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_OF_FLOATS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rcp": "1.0 / {0}",
    "sqrt": "sqrt({0})",
    "rsqrt": "1 / sqrt({0})",
    "ex2": "exp2({0})",
    "lg2": "log2({0})",
    "sin": "sin({0})",
    "cos": "cos({0})",
    "tanh": "tanh({0})",
    "min": "least({0}, {1})",
    "max": "greatest({0}, {1})",
    "copysign": "__builtin_copysign({1}, {0})",
    "fma": "(sizeof({0}) == 4 ? fmaf({0}, {1}, {2}) : fma({0}, {1}, {2}))",
}
_OF_INTEGERS = {
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "div": "{1} ? (s128){0} / {1} : -1",
    "rem": "{1} ? (s128){0} % {1} : -1",
    "shl": "(u128){0} << ((u32){raw[1]} > 64 ? 64 : (u32){raw[1]})",
    "shr": "(s128){0} >> ((u32){raw[1]} > 64 ? 64 : (u32){raw[1]})",
    "popc": "__builtin_popcountl({0})",
    "clz": "{0} ? __builtin_clzl({0}) - 64 + {width} : {width}",
    "prmt": "permuted({0}, {1}, {2})",
    "bfe": "extracted({0}, {1}, {2}, {is_signed:d})",
    "bfi": "inserted({0}, {1}, {2}, {3})",
}


def identifier(name):
    return re.sub(r"[%$]", "_", name)


def width_of(kind):
    return 8 if kind == "pred" else int(kind[1:])


def holder(kind):
    """The C integer type for its bits."""
    return f"{'s' if kind[0] == 's' else 'u'}{width_of(kind)}"


def bits(operand):
    if operand.startswith("!"):
        return f"!{bits(operand[1:])}"
    if re.fullmatch(r"0[fd][0-9A-Fa-f]{8,16}", operand):
        return f"0x{operand[2:]}ul"
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)U?", operand):
        return f"({operand.removesuffix('U')}ul)"
    special = re.fullmatch(r"%(tid|n?ctaid)\.x", operand)
    return f"(u64)machine.{special[1]}()" if special else f"(u64){identifier(operand)}"


def _value(operand, kind):
    if kind[0] == "f":
        return f"as_{kind}({bits(operand)})"
    return f"({bits(operand)} & 1)" if kind == "pred" else f"({holder(kind)}){bits(operand)}"


def _assigned(register, kind, value):
    held = f"bits_{kind}({value})" if kind[0] == "f" else f"({holder(kind)})({value}){' & 1' * (kind == 'pred')}"
    return "" if register == "_" else f"{identifier(register)} = {held};"


def _members(operand):
    return [each.strip() for each in operand.strip("{}").split(",")]


class Instruction:
    """A method for each opcode that the tables above lack."""

    def __init__(self, name, operands):
        self.name, self.operands = name, operands
        self.opcode, *self.modifiers = name.split(".")
        self.kinds = [each for each in self.modifiers if _TYPE.fullmatch(each)] or ["b32"]
        self.kind, self.width = self.kinds[-1], width_of(self.kinds[-1])

    def as_c(self):
        if self.name.endswith("f16x2"):
            return self._on_both_halves()
        if self.kind[0] == "f" and self.opcode in _OF_FLOATS:
            code = self._of_floats()
        elif self.kind[0] == "f" and self.opcode in ("neg", "abs"):
            change = "^" if self.opcode == "neg" else "& ~"
            code = self._result(f"{bits(self.operands[1])} {change} (1ul << {self.width - 1})", "b64")
        elif self.opcode in _OF_INTEGERS:
            details = {"raw": list(map(bits, self.operands[1:])), "width": self.width, "is_signed": self.kind[0] == "s"}
            code = self._result(_OF_INTEGERS[self.opcode].format(*self.values, **details))
        else:
            code = getattr(self, f"_{self.opcode}")()
        mode = next((_ROUNDING[each] for each in self.modifiers if each in _ROUNDING), None)
        return code if mode is None else f"fesetround({mode}); {code} fesetround(0);"

    @property
    def values(self):
        flushes = "ftz" in self.modifiers and self.kind == "f32"
        return [f"{'flushed' * flushes}({_value(each, self.kind)})" for each in self.operands[1:]]

    def _result(self, value, kind=None):
        kind = kind or self.kind
        if kind[0] == "f" and "sat" in self.modifiers:
            value = f"least(greatest({value}, 0), 1)"
        return _assigned(
            self.operands[0], kind, f"flushed({value})" if kind == "f32" and "ftz" in self.modifiers else value
        )

    def _of_floats(self):
        value = _OF_FLOATS[self.opcode].format(*self.values)
        if "NaN" in self.modifiers:
            value = '{0} != {0} || {1} != {1} ? __builtin_nan("") : '.format(*self.values) + value
        return self._result(value)

    def _on_both_halves(self):
        code = "u64 half0, half1;"
        for k in range(2):
            parts = {f"part{number}": f"{bits(each)} >> {16 * k}" for number, each in enumerate(self.operands[1:])}
            code += "{" + "".join(f"u64 {name} = {value};" for name, value in parts.items())
            code += Instruction(self.name.removesuffix("x2"), [f"half{k}", *parts]).as_c() + "}"
        if self.opcode == "setp":  # which has a result for each half
            return code + "".join(_assigned(p, "pred", f"half{k}") for k, p in enumerate(self.operands[0].split("|")))
        return code + self._result("half0 | half1 << 16", "b32")

    # Control

    def _ret(self):
        return "return;"

    def _bra(self):
        return f"goto {identifier(self.operands[0])};"

    def _bar(self):
        return "machine.barrier();"

    _barrier = _bar

    def _shfl(self):
        assert "idx" in self.modifiers
        (result, *in_range), (value, lane, clamp, mask) = self.operands[0].split("|"), map(bits, self.operands[1:])
        code = _assigned(result, "b32", f"machine.shuffle({mask}, 0, {value}, {lane}, {clamp})")
        return code + "".join(_assigned(each, "pred", "1") for each in in_range)

    # Memory

    def _pointer(self, operand, count=1):
        address = " + ".join(bits(each.strip()) for each in operand.strip("[]").split("+"))
        if "shared" in self.modifiers:
            address = f"machine.shared + (u32)({address})"
        elif not {"local", "param", "const"} & {*self.modifiers}:
            address = f"located({address}, {count * self.width // 8})"
        return f"{holder(self.kind)} *place = (void *)({address});"

    def _ld(self):
        registers = _members(self.operands[0])
        loads = [_assigned(each, holder(self.kind), f"place[{k}]") for k, each in enumerate(registers)]
        return self._pointer(self.operands[1], len(registers)) + "".join(loads)

    def _st(self):
        values = _members(self.operands[1])
        stores = [f"place[{k}] = {bits(each)};" for k, each in enumerate(values)]
        return self._pointer(self.operands[0], len(values)) + "".join(stores)

    def _atom(self):
        result, place, *given = self.operands
        old, first, *second = (_value(each, self.kind) for each in ("old", *given))
        if "cas" in self.modifiers:
            new = f"{old} == {first} ? {second[0]} : {old}"
        elif "max" in self.modifiers:
            new = _OF_INTEGERS["max"].format(old, first)
        else:
            assert "add" in self.modifiers
            new = f"flushed(flushed({old}) + flushed({first}))" if self.kind == "f32" else f"{old} + {first}"
        update = f"u64 old = *place, new; {_assigned('new', self.kind, new)} *place = new;"
        return self._pointer(place) + update + _assigned(result, "b64", "old")

    def _red(self):
        return Instruction(self.name.replace("red", "atom", 1), ["_", *self.operands]).as_c()

    def _cvta(self):
        assert "shared" not in self.modifiers
        return self._mov()

    # Values

    def _mov(self):
        results, sources = map(_members, self.operands)
        if len(results) == len(sources):
            return self._result(bits(sources[0]), "pred" if self.kind == "pred" else "b64")
        step = self.width // max(len(results), len(sources))
        if len(sources) > 1:
            return self._result(" | ".join(f"(u64)(u{step}){bits(x)} << {k * step}" for k, x in enumerate(sources)))
        parts = [_assigned(each, f"b{step}", f"whole >> {k * step}") for k, each in enumerate(results)]
        return f"u64 whole = {bits(sources[0])};" + "".join(parts)

    def _selp(self):
        return self._result("{2} & 1 ? {0} : {1}".format(*map(bits, self.operands[1:])), "b64")

    def _setp(self):
        (a, b), relation = self.values, self.modifiers[0]
        unordered = f"({a} != {a} || {b} != {b})"
        if relation in ("nan", "num"):
            return self._result("!" * (relation == "num") + unordered, "pred")
        holds = f"{a} {_RELATIONS[relation[:2]]} {b}"
        return self._result(f"{unordered} || {holds}" if relation[2:] == "u" else f"!{unordered} && {holds}", "pred")

    def _cvt(self):
        (value,), to = self.values, self.kinds[0]
        value = next((f"{_TO_WHOLE[each]}({value})" for each in self.modifiers if each in _TO_WHOLE), value)
        if self.kind[0] == "f" and to[0] != "f":
            top = f"((s128)1 << {width_of(to) - (to[0] == 's')})"
            value = f"saturated({value}, {f'-{top}' if to[0] == 's' else 0}, {top} - 1)"
        else:
            assert to[0] == "f" or "sat" not in self.modifiers
        return self._result(value, to)

    def _shf(self):
        low, high, count = self.values
        count = f"({count} & 31)" if "wrap" in self.modifiers else f"({count} > 32 ? 32 : {count})"
        both = f"((u64){high} << 32 | {low})"
        return self._result(f"{both} << {count} >> 32" if "l" in self.modifiers else f"{both} >> {count}")

    def _dp4a(self):
        """A dot product of four bytes, each factor with its own signedness."""
        a, b, total = map(bits, self.operands[1:])
        left, right = (f"({kind[0]}8)" for kind in self.kinds)
        return self._result(total + "".join(f" + {left}({a} >> {k}) * {right}({b} >> {k})" for k in range(0, 32, 8)))

    def _add(self):
        """Of integers, as are all that follow: a sum or a product, with a carry in or out."""
        kind = f"{self.kind[0]}{2 * self.width}" if "wide" in self.modifiers else self.kind
        terms = self.values
        if self.opcode.startswith("m"):
            shift = self.width if "hi" in self.modifiers else 0
            terms = [f"((u128){terms[0]} * {terms[1]} >> {shift})", *map(bits, self.operands[3:])]
        terms = [f"(u128)(u{width_of(kind)}){each}" for each in terms] + ["carry"] * self.opcode.endswith("c")
        total = (" - " if self.opcode.startswith("sub") else " + ").join(terms)
        carry = f"carry = total >> {self.width} & 1;" * ("cc" in self.modifiers)
        return f"u128 total = {total}; {self._result('total', kind)} {carry}"

    _addc = _sub = _subc = _mul = _mad = _madc = _add
