"""Draw a float64 kernel that is differentiable at almost all arguments, as Python source.

It has the stages and reads of `algorithms`. Its values are not whole numbers: they are kept small
and inside the domains of functions, so that finite differences are accurate.
"""

import math

from law.algorithms import WHOLE_TENSOR_FORMS, Argument, Programs
from law.arrays import LAYOUTS
from law.terms import INTEGERS, Tensor, Value, as_tuple, chance, pick

REAL = "float64"

# Each is a function of `v` at all reals, and is no larger than 3 more than three times `v`.
UNARY = {
    "abs": "abs(v)",
    "negative": "-v",
    "sign": "vd.sign(v - 0.137) + v",
    "reciprocal": "vd.reciprocal(v * v + 1)",
    "square": "vd.square(vd.sin(v))",
    "sqrt": "vd.sqrt(v * v + 0.5)",
    "rsqrt": "vd.rsqrt(abs(v) + 0.5)",
    "exp": "vd.exp(-abs(v))",
    "exp2": "vd.exp2(vd.sin(v))",
    "expm1": "vd.expm1(vd.cos(v))",
    "log": "vd.log(v * v + 0.5)",
    "log2": "vd.log2(abs(v) + 0.5)",
    "log10": "vd.log10(abs(v) + 0.5)",
    "log1p": "vd.log1p(v * v)",
    "cube": "vd.sin(v) ** 3",
    "sin": "vd.sin(v)",
    "cos": "vd.cos(v)",
    "tan": "vd.tan(vd.sin(v))",
    "arcsin": "vd.arcsin(0.8 * vd.sin(v))",
    "arccos": "vd.arccos(0.8 * vd.cos(v))",
    "arctan": "vd.arctan(v)",
    "sinh": "vd.sinh(vd.sin(v))",
    "cosh": "vd.cosh(vd.sin(v))",
    "tanh": "vd.tanh(v)",
    "arcsinh": "vd.arcsinh(v)",
    "arccosh": "vd.arccosh(abs(v) + 1.5)",
    "arctanh": "vd.arctanh(0.8 * vd.sin(v))",
    "sigmoid": "vd.sigmoid(v)",
    "erf": "vd.erf(v)",
    "floor": "v - vd.floor(v + 0.137)",
    "ceil": "vd.ceil(v + 0.137) + v",
    "trunc": "vd.trunc(v + 0.137) + v",
    "rint": "vd.rint(v + 0.137) + v",
    "clip": "vd.clip(v, -0.713, 0.917)",
    "guarded log": "vd.where(v > 0.213, vd.log(v), v)",
    "guarded sqrt": "vd.where(v < 0.213, 2 * v, vd.sqrt(v))",
    "guarded quotient": "vd.where(abs(v) > 0.413, 1 / v, v)",
}

# Each is no larger than the sum of `v`, `w` and 4.
BINARY = {
    "maximum": "vd.maximum(v, w)",
    "minimum": "vd.minimum(v, w)",
    "divide": "v / (w * w + 1)",
    "power": "vd.power(vd.sin(v) + 1.5, vd.cos(w))",
    "arctan2": "vd.arctan2(v, w * w + 0.5)",
    "remainder": "(v + 0.137) % (vd.sin(w) + 2)",
}

_WHOLE_TENSOR_FORMS = (
    *WHOLE_TENSOR_FORMS,
    (1, "vd.sin({t}) * {t}[::-1]"),
    (1, "vd.cos({t}).prod(axis=-1)"),
    (1, "vd.exp(vd.sin({t})) / vd.exp(vd.sin({t})).sum(axis=0, keepdims=True)"),
    (1, "{t}[None] * {t}[:, None]"),
    (2, "{t}.T.reshape(-1) * {t}.reshape(-1)"),
)


def draw_smooth_program(rng):
    return _SmoothPrograms(rng, careless=False).program()


class _SmoothPrograms(Programs):
    whole_dtypes = (REAL,)
    whole_forms = _WHOLE_TENSOR_FORMS
    history_dtype = REAL
    # Equal rows would tie, and `slopes` knows a float64 by its native type.
    layouts = LAYOUTS
    thresholds = (0.713, 1.113, 0.213)

    def size(self):
        return self.rng.choice([3, 2, 4, 5, 3, 4, 5, 7, 9, 1, 1, 0])

    def dtype(self):
        return REAL

    def stored(self, dtype):
        return REAL

    def depth(self):
        return self.rng.choice([1, 1, 1, 2, 2, 3])

    def array(self, name, shape, dtype, *bounds):
        if dtype in INTEGERS:
            super().array(name, shape, dtype, *bounds)
            return
        lengths = as_tuple(each.text for each in shape)
        text = f"slopes.reals({self.rng.randrange(10**6)}, {lengths})"
        self.parameter(text, Tensor(name, name, shape, REAL, 2))

    def inputs(self):
        super().inputs()
        if self.float_scalars:
            self.parameters["scale"] = Argument("-0.8317", None)

    def limited(self, value, bound):
        if value.bound <= bound:
            return value
        return Value(f"(2 * vd.sin({value.text} / 2))", REAL, 2)

    def leaf(self, scope, dtype):
        value = super().leaf(scope, dtype)
        if self.float_scalars and chance(self.rng, 20):
            self.features.add("float argument")
            return Value(f"({value.text} * scale)", REAL, value.bound)
        return value

    def read(self, scope, tensor, gathers=True):
        if len(tensor.shape) != 2 or not scope.indices or not chance(self.rng, 8):
            return super().read(scope, tensor, gathers)
        tensor.unread, conditions = False, []
        scope.site.reads.append(tensor.stage)
        self.features.add("diagonal")
        v = self.variable(scope, tensor.shape[0])
        at = [self.fitted(scope, v, extent, conditions) for extent in tensor.shape]
        return self.guarded(tensor, at, conditions)

    def combined(self, a, b, op=None):
        op = op or pick(self.rng, add=3, sub=2, mul=8, **dict.fromkeys(BINARY, 1))
        a, b = self.limited(a, 30), self.limited(b, 30)
        if op in BINARY:
            self.features.add(op)
            text = f"(lambda v, w: {BINARY[op]})({a.text}, {b.text})"
            return Value(text, REAL, a.bound + b.bound + 4)
        bound = a.bound * b.bound if op == "mul" else a.bound + b.bound
        symbol = {"add": "+", "sub": "-", "mul": "*"}[op]
        return Value(f"({a.text} {symbol} {b.text})", REAL, bound)

    def value(self, scope, dtype, depth):
        value = super().value(scope, dtype, depth)
        return self.applied(value) if chance(self.rng, 12) else value

    def unary(self, scope, dtype, depth):
        return self.applied(self.value(scope, dtype, depth))

    def applied(self, x):
        name = self.rng.choice(list(UNARY))
        self.features.add(name)
        return Value(f"(lambda v: {UNARY[name]})({x.text})", REAL, 3 * x.bound + 3)

    def condition(self, scope, depth=0):
        """Its threshold is no value that a fill or an index has."""
        test = self.rng.choice(["> 0.113", "< 0.613", ">= -0.513"])
        return f"({self.value(scope, REAL, depth).text} {test})"

    def reduction(self, scope, dtype, depth, seed=None):
        rng = self.rng
        kind = pick(rng, sum=9, max=3, min=2, prod=3, mean=2, argmax=1, argmin=1, any=1, all=1)
        domain, indices = self.reduced_domain(
            scope, 2 if "arg" not in kind and chance(rng, 20) else 1, seed
        )
        site = self.site(indices[0].text, "reduction", indices, scope.site)
        inner, count = scope.entering(site, indices), math.prod(v.count for v in indices)
        self.features.add(f"vd.{kind}")
        if scope.site.kind == "reduction":
            self.features.add("nested reduction")

        def call(term):
            return f"vd.{kind}({domain}, lambda {', '.join(site.variables)}: {term})"

        if kind in ("any", "all"):
            factor = Value(call(self.condition(inner, depth)), "bool", 1).to(REAL)
            return self.combined(factor, self.leaf(scope, REAL), "mul")
        term = self.limited(self.value(inner, REAL, depth), 30)
        if "arg" in kind:
            # Two terms that are equal but for rounding would make the answer jump.
            found = call(f"{term.text} + 0.00137 * {indices[0].text}")
            factor = Value(found, "int64", count + 3).to(REAL)
            return self.combined(factor, self.leaf(scope, REAL), "mul")
        if kind == "prod":
            factor = rng.choice(["vd.sin({})", "(1 + vd.sin({}) / 8)"]).format(term.text)
            return Value(call(factor), REAL, 13)
        if kind == "sum":
            return Value(call(term.text), REAL, term.bound * max(count, 1))
        # An empty one is infinite or NaN.
        text = f"(lambda v: vd.where(vd.isfinite(v), v, 0.5))({call(term.text)})"
        return Value(text, REAL, term.bound)

    def step(self, state, term):
        return f"(0.7 * {state.text} + vd.sin({term.text} / 2))"

    def fill(self, shape):
        if not chance(self.rng, 35):
            return super().fill(shape)
        self.features.add("fill from data")
        point = ", ".join("ij"[: len(shape)])
        at = f"{point}, 0" if len(shape) < len(self.tensors[0].shape) else point
        at = at if len(shape) <= len(self.tensors[0].shape) else "i + j"
        extents = as_tuple(each.text for each in shape)
        return f"vd.func({extents}, lambda {point}: vd.extend(a)[{at}])"
