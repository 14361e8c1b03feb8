"""C identifiers for a user's names, which may be any text."""

import itertools
import re
from collections.abc import Container

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class compl concept const consteval constexpr constinit const_cast continue co_await
co_return co_yield decltype default delete do double dynamic_cast else enum explicit export extern
false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast requires restrict return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true
try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor
xor_eq
"""
_MACROS = "errno i386 linux math_errhandling stderr stdin stdout unix"
_OURS = """
atomicAdd atomicMax atomicMin blockDim blockIdx gridDim threadIdx warpSize vd vd_shared max min
int8 int16 int64 uint8 uint16 uint32 uint64 bfloat16 float16
"""
_MATH = """
acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp2 expm1 fabs floor fma fmod
log log10 log1p log2 rint rsqrt sin sinh sqrt tan tanh trunc
"""
_RESERVED = frozenset(
    f"{_KEYWORDS} {_MACROS} {_OURS}".split() + [n + f for n in _MATH.split() for f in ("", "f")]
)
_LIKE_A_MACRO = re.compile(r"[A-Z][A-Z0-9]{2}|[A-Z]\w*_|cuda")
_LONGEST = 40


def fresh(wanted: str, taken: Container[str]) -> str:
    base = "_".join(re.findall("[A-Za-z0-9]+", wanted))[:_LONGEST].rstrip("_")
    if not base[:1].isalpha() or _LIKE_A_MACRO.match(base):
        base = f"v_{base}".rstrip("_")
    names = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
    return next(name for name in names if name not in taken and name not in _RESERVED)
