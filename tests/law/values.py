"""Draw scalar expressions of a given type: arithmetic, `where`, reductions and folds."""

import math
import random
from dataclasses import replace

from law.reads import Reads
from law.terms import EXACT, FLOATS, HALVES, Extent, Index, Value, as_tuple, chance, pick, spelled

# Four times each of these, at the odd sixteenths up to 13, is nowhere near a tie of `rint`.
FUNCTIONS = (
    *("reciprocal", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arctanh"),
    *("sigmoid", "erf"),
)


class Values(Reads):
    # A bound on the points of one nest of loops, which keeps every case quick.
    most_points = 20_000
    # A fold's state soon passes these.
    thresholds = (8, 9, 10, 11)

    def __init__(self, rng, careless):
        super().__init__(rng, careless)
        self.sizes, self.float_scalars = [], []

    def limited(self, value, bound):
        """`value`, or a function of it, no larger than `bound`."""
        return value.within(bound)

    def value(self, scope, dtype, depth):
        if depth <= 0:
            return self.leaf(scope, dtype)
        form = pick(self.rng, leaf=3, binary=9, unary=3, where=3, reduction=4, fold=1)
        if form in ("reduction", "fold") and scope.site.points > self.most_points // 2:
            form = "binary"
        if form == "leaf":
            return self.leaf(scope, dtype)
        if form == "binary":
            return self.combined(*(self.value(scope, dtype, depth - 1) for _ in range(2)))
        return getattr(self, form)(scope, dtype, depth - 1)

    def leaf(self, scope, dtype):
        form = pick(
            self.rng,
            read=12,
            index=2 * bool(scope.indices),
            state=3 * bool(scope.states),
            earlier=6 * bool(scope.recurrence),
        )
        if form == "index":
            v = self.rng.choice(scope.indices)
            return Value(v.text, "index", max(abs(v.low), abs(v.high))).to(dtype)
        if form == "state":
            return self.rng.choice(scope.states).to(dtype)
        if form == "earlier":
            return self.earlier(scope).to(dtype)
        tensors = scope.tensors[::-1]
        unread = [tensor for tensor in tensors if tensor.unread]
        if unread:
            tensors = unread
        elif not chance(self.rng, 45):
            tensors = tensors[:1]
        return self.read(scope, self.rng.choice(tensors)).to(dtype)

    def combined(self, a, b, op=None):
        """An operation on two values of one type."""
        dtype, floating = a.dtype, a.dtype in FLOATS
        op = op or pick(
            self.rng, add=6, sub=4, mul=4, maximum=1, minimum=1, xor=not floating, div=not floating
        )
        if floating:
            limit = math.isqrt(EXACT) if op == "mul" else EXACT // 2
            a, b = a.within(limit), b.within(limit)
        if op in ("maximum", "minimum"):
            return Value(f"vd.{op}({a.text}, {b.text})", dtype, max(a.bound, b.bound))
        symbol, bound = {
            "add": ("+", a.bound + b.bound),
            "sub": ("-", a.bound + b.bound),
            "mul": ("*", a.bound * b.bound),
            "xor": ("^", 2 * max(a.bound, b.bound)),
            "div": (self.rng.choice(["//", "%"]), max(a.bound, b.bound)),
        }[op]
        return Value.wrapping(f"({a.text} {symbol} {b.text})", dtype, bound, op == "sub")

    def unary(self, scope, dtype, depth):
        x = self.value(scope, dtype, depth)
        if chance(self.rng, 20):
            return self.in_another_type(scope, x).to(dtype)
        forms = [("abs({})", 1), ("(-{})", 1), ("({} * 3)", 3), ("({} // 2)", 1)]
        forms += [("vd.sign({})", 1), ("vd.clip({}, 0, 5)", 1)]
        forms += [("({} // -3)", 1), ("({} % -3)", 2)] * (dtype[0] != "u")
        if dtype in FLOATS:
            x = x.within(EXACT // 3)
            # For a whole argument, three times its tanh is nowhere near a tie of `rint`.
            forms += [("vd.floor(vd.sqrt(abs({}) + 0.5))", 1), ("vd.rint(vd.tanh({}) * 3)", 3)]
            forms += [(f"vd.{self.rng.choice(['ceil', 'trunc', 'rint', 'round'])}({{}} / 2)", 1)]
            forms += [("(lambda v: vd.where(v % 16 == 3, np.nan, v))({})", 1)] * 2
            forms += [(f"({{}} * {name})", 3) for name in self.float_scalars]
        else:
            forms += [("({} << 2)", 4), ("({} >> 1)", 1), ("(~{})", 2)]
            forms += [("({} & 6)", 6), ("({} | 1)", 2)]
        form, growth = self.rng.choice(forms)
        bound = max(x.bound, 1) * growth
        return Value.wrapping(form.format(x.text), dtype, bound, "-" in form or "~" in form)

    def in_another_type(self, scope, x):
        """A function of `x` that is exact only for small numbers, or that saturates."""
        rng = self.rng
        form = pick(rng, function=2, halves=2, saturation=1, square=1)
        self.features.add(form)
        if form == "halves":
            half = rng.choice(HALVES)
            a, b = (each.within(13).to(half) for each in (x, self.leaf(scope, "float32")))
            return Value(f"({a.text} {rng.choice('+-*')} {b.text})", half, 169)
        x = x.to(rng.choice(FLOATS))
        if form == "function":
            text = f"vd.rint(4 * vd.{rng.choice(FUNCTIONS)}({x.text} % 7 / 8 + 0.0625))"
            return Value(text, x.dtype, 64)
        if form == "square":
            text = rng.choice(["({} ** 2)", "vd.square({})"]).format(x.within(13).text)
            return Value(text, x.dtype, 169)
        narrow = rng.choice(["int8", "uint8", "int16"])
        return Value(f"({x.text} * 64).astype({spelled(narrow)})", narrow, 1 << 15)

    def condition(self, scope, depth=0):
        """A test of data."""
        rng = self.rng
        x = self.value(scope, rng.choice(["float32", "int32"]), depth)
        test = f"({x.text} {rng.choice(['> 0', '< 1', '!= 2', '% 2 == 0', '>= -1'])})"
        if not chance(rng, 15):
            return test
        self.features.add("logic")
        other = rng.choice(["({} <= 2)", "vd.isnan({})", "vd.isfinite({})"])
        form = rng.choice(["({} & {})", "({} | {})", "({} ^ {})", "(~{} & ~{})"])
        return form.format(test, other.format(self.leaf(scope, "float32").text))

    def narrowed(self, scope):
        """A test of an index, and the scopes in which it holds and in which it does not."""
        v = self.rng.choice(scope.indices)
        edge = self.rng.randint(1, 2)
        edge = Extent(str(edge), edge)
        if v.extent and chance(self.rng, 50):
            edge = Extent(f"{v.extent.text} - {edge.text}", v.extent.value - edge.value)
        below = replace(v, high=min(v.high, edge.value - 1))
        above = replace(v, low=max(v.low, edge.value))

        def where(part):
            indices = tuple(part if each is v else each for each in scope.indices)
            return replace(scope, indices=indices, void=scope.void or part.count == 0)

        if chance(self.rng, 50):
            return f"({v.text} < {edge.text})", where(below), where(above)
        return f"({v.text} >= {edge.text})", where(above), where(below)

    def where(self, scope, dtype, depth):
        if scope.indices and chance(self.rng, 55):
            test, yes, no = self.narrowed(scope)
            self.features.add("where on an index")
        else:
            test, yes, no = self.condition(scope, depth - 1), scope, scope
            self.features.add("where on data")
        a, b = self.value(yes, dtype, depth), self.value(no, dtype, depth - 1)
        return Value(f"vd.where({test}, {a.text}, {b.text})", dtype, max(a.bound, b.bound))

    def extent(self, most):
        """A size no larger than `most`, unless that is under 3."""
        rng = self.rng
        n = rng.choice(self.sizes)
        extent = rng.choice(
            [
                *[n] * 10,
                Extent(f"({n.text} + 1)", n.value + 1),
                Extent(f"vd.maximum({n.text} - 2, 0)", max(n.value - 2, 0)),
                Extent(f"(({n.text} + 1) // 2)", (n.value + 1) // 2),
                Extent(f"(2 * {n.text})", 2 * n.value),
                Extent("3", 3),
            ]
        )
        return extent if extent.value <= most else Extent("3", 3)

    def range(self, scope, name, most):
        """The text of a domain for the variable `name`, and that variable."""
        rng = self.rng
        form = pick(rng, whole=10, window=3, ragged=3, data=2)
        small = [v for v in scope.indices if max(-v.low, v.high) < most]
        if form == "window":
            low = rng.randint(-2, 1)
            return f"vd.range({low}, {low + 3})", Index(name, low, low + 2)
        if form == "ragged" and small:
            v = rng.choice(small)
            self.features.add("ragged range")
            if v.extent and v.extent.value < most and chance(rng, 40):
                last = v.extent.value - 1
                return f"vd.range({v.text}, {v.extent.text})", Index(name, v.low, last)
            if chance(rng, 30):
                return f"vd.range({v.text} - 1, {v.text} + 2)", Index(name, v.low - 1, v.high + 1)
            return f"vd.range(0, {v.text})", Index(name, 0, v.high - 1)
        if form == "data" and (stop := self.from_data(scope)) and stop.high < most:
            start = (chance(rng, 50) and self.from_data(scope)) or Index("0", 0, 0)
            self.features.add("range from data")
            return f"vd.range({start.text}, {stop.text})", Index(name, start.low, stop.high - 1)
        extent = self.extent(most)
        return extent.text, Index.over(name, extent)

    def domain(self, scope, letter, rank):
        """The text of a domain, and its variables."""
        texts, indices, most = [], [], self.most_points // scope.site.points
        for _ in range(rank):
            text, index = self.range(scope, f"{letter}{next(self.numbers)}", most)
            most //= max(index.count, 1)
            texts.append(text)
            indices.append(index)
        return texts[0] if rank == 1 else as_tuple(texts), indices

    def reduced_domain(self, scope, rank, seed):
        """Reductions with the same `seed` are likely to have the same ranges."""
        usual = self.rng
        self.rng = usual if seed is None else random.Random(seed)
        found = self.domain(scope, "r", rank if seed is None else 1)
        self.rng = usual
        return found

    def reduction(self, scope, dtype, depth, seed=None):
        rng = self.rng
        kind = pick(rng, sum=12, max=3, min=2, prod=1, mean=1, argmax=2, argmin=1, any=1, all=1)
        rank = 2 if "arg" not in kind and chance(rng, 20) else 1
        domain, indices = self.reduced_domain(scope, rank, seed)
        site = self.site(indices[0].text, "reduction", indices, scope.site)
        inner, count = scope.entering(site, indices), math.prod(v.count for v in indices)
        self.features.add(f"vd.{kind}")
        if scope.site.kind == "reduction":
            self.features.add("nested reduction")

        def call(term, options=""):
            return f"vd.{kind}({domain}, lambda {', '.join(site.variables)}: {term}{options})"

        if kind in ("any", "all"):
            # The deciding element is rare, so that both answers come up.
            term = self.value(inner, "int32", depth)
            test = f"{term.text} % 11 {'==' if kind == 'any' else '!='} 2"
            return Value(call(test), "bool", 1).to(dtype)
        if kind == "prod":
            sign = f"vd.where({self.condition(inner, depth)}, -1, 1).astype(np.float32)"
            return Value(call(sign), "float32", 1).to(dtype)
        term = self.value(inner, "float32" if kind == "mean" else dtype, depth)
        if "arg" in kind:
            bound = max(abs(indices[0].low), abs(indices[0].high), count, 1)
            return Value(call(term.text), "int64", bound).to(dtype)
        if kind in ("max", "min"):
            # The identity of an empty one is brought back within the bound.
            term = term.within(100)
            low = 0 if dtype[0] == "u" else -term.bound
            return Value(f"vd.clip({call(term.text)}, {low}, {term.bound})", dtype, term.bound)
        if term.dtype in FLOATS:
            term = term.within(EXACT // max(count, 1))
        if kind == "sum" and chance(rng, 12):
            # Data that does not depend on the range ends it, as in a padded sequence.
            limit, k = self.leaf(scope, "int32").text, rng.choice(indices).text
            form = rng.choice(["{k} < {n}, {t}, 0", "{k} >= {n}, 0, {t}", "{k} <= {n}, {t}, 0"])
            term = replace(term, text=f"vd.where({form.format(k=k, n=limit, t=term.text)})")
            self.features.add("padded sum")
        if kind == "mean":
            return Value(f"vd.floor({call(term.text)})", "float32", term.bound).to(dtype)
        options = "" if dtype in FLOATS else f", dtype={spelled(dtype)}"
        return Value.wrapping(call(term.text, options), dtype, term.bound * max(count, 1))

    def fold(self, scope, dtype, depth):
        rng = self.rng
        domain, indices = self.domain(scope, "q", 2 if chance(rng, 10) else 1)
        variables = tuple(index.text for index in indices)
        name = f"s{variables[0][1:]}"
        texts = [f"{name}[0]", f"{name}[1]"] if chance(rng, 30) else [name]
        states = tuple(Value(text, dtype, 13) for text in texts)
        init = [self.limited(self.leaf(scope, dtype), 13).text for _ in states]
        site = self.site(variables[0], "fold", indices, scope.site, ordered=variables)
        inner = replace(scope.entering(site, indices), states=scope.states + states)
        steps = [self.step(state, self.value(inner, dtype, depth)) for state in reversed(states)]
        until = ""
        if chance(rng, 40):
            until = f", until=lambda {name}: {texts[0]} > {rng.choice(self.thresholds)}"
            self.features.add("until")
        init, steps = (parts[0] if len(parts) == 1 else as_tuple(parts) for parts in (init, steps))
        text = f"vd.fold({domain}, {init}, lambda {name}, {', '.join(variables)}: {steps}{until})"
        return Value(text if len(states) == 1 else f"{text}[{rng.randint(0, 1)}]", dtype, 13)

    def step(self, state, term):
        """The text of a fold's next state, which is no larger than 13."""
        return (
            self.combined(Value(f"2 * {state.text}", state.dtype, 26), term, "add").within(13).text
        )
