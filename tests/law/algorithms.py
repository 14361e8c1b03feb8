"""Draw a kernel of several stages, and its arguments, as Python source."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from law.arrays import INPUT_LAYOUTS
from law.terms import (
    EXACT,
    FLOATS,
    HALVES,
    INTEGERS,
    Extent,
    Index,
    Recurrence,
    Scope,
    Site,
    Tensor,
    Value,
    as_tuple,
    chance,
    pick,
    spelled,
)
from law.values import Values

FACTORS = (2, 3, 4, 8, 5, 16)
PRIMES = (2, 3, 5, 7, 11, 13, 17, 31)
INDEX_NAMES = ("i", "j", "l")

# Each takes a tensor `t` of at least the given rank, and means the same to NumPy as to vecdsl.
WHOLE_TENSOR_FORMS = (
    (1, "{t} * 2 - {t}[::-1]"),
    (1, "{t}[1:] - {t}[:-1]"),
    (1, "{t}[..., ::2] + 1"),
    (1, "{t}.sum(axis=0)"),
    (1, "{t} - {t}.sum(axis=-1, keepdims=True)"),
    (1, "{t}.reshape(-1)[::-1] + 1"),
    (1, "vd.concatenate([{t}, {t}[::-1] + 1], axis=-1)"),
    (1, "vd.stack([{t}, -{t}], axis=0).sum(axis=1)"),
    (1, "vd.where({t} > 0, {t}, {t}[::-1])"),
    (1, "{t}.sum(axis=0) - ({t} * {t}).sum(axis=0, keepdims=True)"),
    (1, "({t} * {t}).sum(axis=-1) + ({t} > 0).sum(axis=-1).astype({t}.dtype)"),
    (2, "{t}.T + 1"),
    (2, "{t}.sum(axis=0) + {t}.sum(axis=-1)[..., None].sum(axis=0)"),
)
MATRIX_FORMS = ("{t} @ {t}.T", "{t}.T @ {t}")
VECTOR_FORMS = ("{t}[:, None] - {t}[None, ::2]",)
NONEMPTY_FORMS = (
    *("{t} - {t}.max(axis=-1, keepdims=True)", "{t}.argmin(axis=0)", "{t}[-1] + {t}"),
    "({t}.sum(axis=-1) - {t}.min(axis=-1)).astype('int64') + {t}.argmax(axis=-1)",
)


@dataclass(frozen=True)
class Argument:
    """`text` may use the names of the program's sizes. `tensor` is None for a Python number."""

    text: str
    tensor: Tensor | None
    is_dense: bool = True


@dataclass(frozen=True)
class Program:
    """`source` defines the function `program`. Unless `in_range`, it may raise `BoundsError`.

    `ends` has each tensor that could be a result, and how many lines of `source` it needs.
    """

    source: str
    sizes: tuple[Extent, ...]
    ends: tuple[tuple[Tensor, int], ...]
    arguments: tuple[Argument, ...]
    outputs: tuple[Tensor, ...]
    in_range: bool
    factors: tuple[int, ...]
    sites: tuple[Site, ...]
    features: frozenset[str]

    @property
    def is_dense(self):
        return all(argument.is_dense for argument in self.arguments)

    def shorter(self):
        """Programs that end at one of this one's tensors, each with the names that it lacks."""
        lines = self.source.splitlines()
        for at, (tensor, count) in enumerate(self.ends):
            source = "\n".join([*lines[:count], f"    return {tensor.name}"])
            if source != self.source:
                gone = set(re.findall(r"\w+", self.source)) - set(re.findall(r"\w+", source))
                ends = self.ends[: at + 1]
                yield replace(self, source=source, ends=ends, outputs=(tensor,)), gone


_PARTS, _FEW_PARTS = (1, 2, 2, 3, 3, 4, 5), (1, 1, 2)


def draw_program(rng, large=False, short=False):
    programs = (_LargePrograms if large else Programs)(rng, careless=chance(rng, 15))
    return programs.program(_FEW_PARTS if short else _PARTS)


def _indented(lines):
    return [f"    {line}" if line else "" for line in lines]


class Programs(Values):
    whole_dtypes = ("float32", "int64", "float64")
    whole_forms = WHOLE_TENSOR_FORMS
    history_dtype = "float32"
    layouts = INPUT_LAYOUTS
    whole_weight, product_weight, most_elements = 3, 2, 2500

    def __init__(self, rng, careless):
        super().__init__(rng, careless)
        self.factors = (rng.choice(FACTORS), rng.choice(FACTORS))
        self.usual_dtype = rng.choice(["float32", "int32", "float32", "int64", "float64", "uint8"])
        self.parameters, self.tensors = {}, []
        self.last_shape, self.ends = (), []

    def program(self, parts=_PARTS):
        rng = self.rng
        self.inputs()
        for _ in range(rng.choice(parts)):
            forms = {"func": 9, "shapeless": 4, "recurrence": 3, "scatter": 3, "siblings": 3}
            getattr(self, pick(rng, **forms, whole=self.whole_weight))()
        while any(t.unread and not t.declared for t in self.tensors):
            self.func()
        outputs = [t for t, _ in self.ends if t.unread or chance(rng, 10)]
        self.features |= {"several outputs"} if len(outputs) > 1 else set()
        body = [*self.lines, f"return {', '.join(output.name for output in outputs)}"]
        source = [f"def program({', '.join(self.parameters)}):", *_indented(body)]
        return Program(
            source="\n".join(source),
            sizes=tuple(self.sizes),
            ends=tuple(self.ends),
            arguments=tuple(self.parameters.values()),
            outputs=tuple(outputs),
            in_range=self.in_range,
            factors=self.factors,
            sites=tuple(self.sites),
            features=frozenset(self.features),
        )

    def made(self, *tensors):
        """Note the results of the stage whose lines were just added."""
        self.tensors += tensors
        self.ends += [(tensor, 1 + len(self.lines)) for tensor in tensors if tensor.declared]

    def size(self):
        rng, factor = self.rng, self.rng.choice(self.factors)
        form = pick(rng, prime=6, near=12, one=2, zero=1)
        if form == "near":
            return factor * rng.randint(1, 2) + rng.choice([1, -1, 0])
        return rng.choice(PRIMES) if form == "prime" else int(form == "one")

    def dtype(self):
        """A type to compute in."""
        return self.rng.choice(FLOATS + INTEGERS) if chance(self.rng, 20) else self.usual_dtype

    def stored(self, dtype):
        """A type in which to keep what was computed in `dtype`."""
        return self.rng.choice((*HALVES, "bool", "int16")) if chance(self.rng, 8) else dtype

    def inputs(self):
        rng = self.rng
        self.sizes = [Extent(name, self.size()) for name in "nm"[: rng.choice([2, 2, 2, 1])]]
        self.lines.append(f"{as_tuple(size.text for size in self.sizes)} = a.shape")
        self.last_shape = tuple(self.sizes)
        # Among few distinct values a maximum is soon reached, which would hide a lost tail.
        most = rng.choice([4, 45, 45])
        self.array("a", self.last_shape, self.stored(self.usual_dtype), -most, most)
        if chance(rng, 25):
            self.sizes.append(Extent("p", self.size()))
            self.parameters["p"] = Argument("p", None)
        if chance(rng, 55):
            shape = tuple(rng.choice(self.sizes) for _ in range(rng.choice([1, 2, 2, 0])))
            self.array("b", shape, self.stored(self.dtype()), -most, most)
        if chance(rng, 40):
            low, size, dtype = -2 * chance(rng, 30), rng.choice(self.sizes), rng.choice(INTEGERS)
            last = 125 if dtype in ("int8", "uint8") else 30_000
            high = min(max(size.value - 1, 0), last) - low
            top = f"min(max({size.text} - 1, 0), {last}) + {-low}"
            self.array("ids", (rng.choice(self.sizes),), dtype, low, high, top)
        if chance(rng, 15):
            self.parameters["scale"] = Argument(rng.choice(["2.0", "-3.0"]), None)
            self.float_scalars.append("scale")
        if chance(rng, 10):
            self.lines.append("weights = vd.asarray(np.int32([2, -1, 3]))")
            self.tensors.append(Tensor("weights", "weights", (Extent("3", 3),), "int32", 3))

    def array(self, name, shape, dtype, low, high, top=None):
        """`top` is the text of `high`, if that depends on a size."""
        if dtype[0] == "u" or dtype == "bool":
            low, high = 0, 1 if dtype == "bool" else high
        lengths, seed = as_tuple(extent.text for extent in shape), self.rng.randrange(100)
        text = f"arrays.data({seed}, {lengths}, {spelled(dtype)}, {low}, {top or high})"
        self.parameter(text, Tensor(name, name, shape, dtype, max(high, -low), natural=low == 0))

    def parameter(self, text, tensor):
        is_dense = not (tensor.shape and chance(self.rng, 40))
        text = text if is_dense else self.rng.choice(self.layouts).format(text)
        self.parameters[tensor.name] = Argument(text, tensor, is_dense)
        self.tensors.append(tensor)

    def shape(self, least_rank=1):
        if len(self.last_shape) < least_rank or chance(self.rng, 45):
            shape, most = [], self.most_elements
            for _ in range(max(self.rng.choice([2, 1, 2, 1, 2, 3, 0]), least_rank)):
                shape.append(self.extent(most))
                most //= max(shape[-1].value, 1)
            self.last_shape = tuple(shape)
        return self.last_shape

    def opened(self, kind, indices):
        """The scope of a new stage's body."""
        site = self.site(f"z{next(self.numbers)}", kind, indices, None)
        return Scope(site, (), tuple(self.tensors)).entering(site, indices)

    def component_names(self, stage, percent):
        if not chance(self.rng, percent):
            return [stage]
        self.features.add("tuple")
        return [f"{stage}a", f"{stage}b"]

    def define(self, decorator, stage, parameters, body, tensors, values):
        lines = [decorator, f"def {stage}({', '.join(parameters)}):"]
        lines += _indented([*body, f"return {', '.join(value.text for value in values)}"])
        if len(tensors) > 1:
            lines.append(f"{', '.join(tensor.name for tensor in tensors)} = {stage}")
        self.lines += lines
        self.made(*tensors)

    def depth(self):
        return self.rng.choice([1, 1, 2, 2, 2, 3])

    def func(self, shape=None, declared=True, sibling=None, seed=None):
        """With a `seed` for its ranges, it is a reduction."""
        shape = self.shape(least_rank=0) if shape is None else shape
        # Strides of a few stages cannot take an index of a func with no shape beyond this.
        far = 1500 * self.longest
        point = [
            Index.over(name, extent) if extent else Index(name, -far, far)
            for name, extent in zip(INDEX_NAMES, shape, strict=False)
        ]
        scope = self.opened("func", point)
        scope = replace(scope, tensors=tuple(t for t in scope.tensors if t.stage != sibling))
        stage, body, scope.site.sibling = scope.site.name, [], sibling
        if chance(self.rng, 12):
            scope = self.inner_func(scope, body)
        names, values = self.component_names(stage, 10), []
        for _ in names:
            dtype = self.dtype()
            is_plain = seed is None or values or scope.site.points > self.most_points // 2
            draw = self.value if is_plain else partial(self.reduction, seed=seed)
            values.append(draw(scope, dtype, self.depth() - (not is_plain)).to(self.stored(dtype)))
        tensors = [
            Tensor(name, stage, shape, value.dtype, value.bound, declared)
            for name, value in zip(names, values, strict=True)
        ]
        decorator = f"@vd.func({as_tuple(e.text for e in shape)})" if declared else "@vd.func"
        self.define(decorator, stage, scope.site.variables, body, tensors, values)
        return stage

    def shapeless(self):
        """A func that is in range everywhere, or only over a region that its readers keep to."""
        shape = self.shape()[:2]
        self.features.add("shapeless")
        self.func(shape if chance(self.rng, 45) else (None,) * len(shape), declared=False)

    def siblings(self):
        """Two funcs of one shape, neither of which reads the other."""
        shape, seed = self.shape(), self.rng.choice([None, self.rng.random()])
        self.func(shape, sibling=self.func(shape, seed=seed), seed=seed)

    def inner_func(self, scope, body):
        """Add to `body` a func that may use the variables of `scope`, and give a scope with it."""
        number, extent = next(self.numbers), self.extent(self.most_points // 4 // scope.site.points)
        name, index = f"g{number}", Index.over(f"c{number}", extent)
        site = self.site(name, "inner func", [index], scope.site)
        # It is a shaped func in its own right, so it keeps in range even if nothing reads it.
        inner = replace(scope, void=False).entering(site, [index])
        if scope.void:
            indices = [v if v.count else Index(v.text, 0, 0) for v in inner.indices]
            inner = replace(inner, indices=tuple(indices))
        value = self.value(inner, self.dtype(), self.rng.randint(1, 2))
        if scope.recurrence:
            value = self.combined(value, self.earlier(inner).to(value.dtype))
            self.features.add("func in a recurrence")
        body.append(
            f'{name} = vd.func({extent.text}, lambda c{number}: {value.text}, name="{name}")'
        )
        tensor = Tensor(name, name, (extent,), value.dtype, value.bound)
        return replace(scope, tensors=(*scope.tensors, tensor))

    def recurrence(self):
        rng, shape = self.rng, self.shape()[:2]
        point = tuple(map(Index.over, INDEX_NAMES, shape))
        over = (0,) if len(shape) == 1 else rng.choice([(0,), (0,), (0,), (1,), (0, 1)])
        # The interpreter takes one step at a time.
        over = over[:1] if math.prod(v.count for v in point) > Programs.most_elements else over
        scope, reverse, body = self.opened("recurrence", point), chance(rng, 30), []
        site, stage = scope.site, scope.site.name
        site.ordered = tuple(point[axis].text for axis in over)
        names = self.component_names(stage, 15)
        tensors = [Tensor(name, stage, shape, self.dtype(), 13) for name in names]
        selves = [
            replace(t, name=f"me[{at}]" if names[1:] else "me") for at, t in enumerate(tensors)
        ]
        scope = replace(scope, recurrence=Recurrence(tuple(selves), point, over, reverse, site))
        if chance(rng, 25):
            scope = self.inner_func(scope, body)
        values = []
        for tensor in tensors:
            can_sum = site.points * point[over[0]].count < 10 * self.most_points
            past = self.history(scope) if can_sum and chance(rng, 25) else self.earlier(scope)
            present = self.value(scope, tensor.dtype, rng.randint(0, 2))
            total = self.combined(past.to(tensor.dtype), present, "add")
            values.append(self.limited(total, 13))
        self.features |= {"reverse recurrence"} if reverse else set()
        self.features |= {"lexicographic"} if over[1:] else set()
        types = [spelled(tensor.dtype) for tensor in tensors]
        options = [as_tuple(e.text for e in shape), as_tuple(types) if names[1:] else types[0]]
        options.append(f"over={site.ordered if over[1:] else over[0]}")
        decorator = f"@vd.recurrence({', '.join(options + ['reverse=True'] * reverse)})"
        self.define(decorator, stage, ("me", *site.variables), body, tensors, values)

    def history(self, scope):
        """A sum over the earlier steps of the enclosing recurrence, as in a triangular solve."""
        recurrence = scope.recurrence
        axis, tensor = recurrence.over[0], self.rng.choice(recurrence.components)
        v = recurrence.point[axis]
        k = Index.over(f"r{next(self.numbers)}", v.extent)
        inner = scope.entering(self.site(k.text, "reduction", [k], scope.site), [k])
        at = ", ".join(k.text if each is v else each.text for each in recurrence.point)
        dtype = self.history_dtype
        past = Value(f"{tensor.name}[{at}]", tensor.dtype, 13).to(dtype)
        term = self.combined(past, self.limited(self.leaf(inner, dtype), 13), "mul")
        domain = f"vd.range({v.text} + 1, {v.extent.text})" if recurrence.reverse else v.text
        self.features.add("reduction over a recurrence")
        text = f"vd.sum({domain}, lambda {k.text}: {term.text})"
        return Value(text, dtype, term.bound * max(k.count, 1))

    def scatter(self):
        rng, domain = self.rng, self.shape()[:2]
        point = [Index.over(f"r{next(self.numbers)}", extent) for extent in domain]
        scope, conditions = self.opened("scatter", point), []
        combine = pick(rng, add=4, max=1, min=1, set=2)
        if combine == "set":
            # These maps are one to one, so that no two writes meet.
            order = point[::-1] if chance(rng, 30) else point
            shape = tuple(v.extent for v in order)
            forms = ["{v}", "({v} + 2) % {n}", "{n} - 1 - {v}"]
            at = [rng.choice(forms).format(v=v.text, n=v.extent.text) for v in order]
        else:
            shape = tuple(
                self.extent(math.isqrt(self.most_elements)) for _ in range(rng.randint(1, 2))
            )
            pairs = zip(self.indices(scope, shape), shape, strict=True)
            at = [self.fitted(scope, index, extent, conditions) for index, extent in pairs]
            if len(point) > 1 and chance(rng, 50):
                shape, at = (domain[0], shape[-1]), [point[0].text, at[-1]]
        placing = list(scope.site.reads)
        self.writes(scope, domain, shape, at, conditions, combine)
        if chance(rng, 30):
            # A second one goes to the same places, so that the two can join.
            twin = self.opened("scatter", point)
            twin.site.reads, twin.site.sibling = placing, scope.site.name
            twin = replace(twin, tensors=scope.tensors)
            other = combine if combine == "set" else pick(rng, add=4, max=1)
            self.writes(twin, domain, shape, at, conditions, other)

    def writes(self, scope, domain, shape, at, conditions, combine):
        rng = self.rng
        if chance(rng, 25):
            conditions = [*conditions, self.condition(scope)]
        value = self.value(scope, self.dtype(), rng.randint(0, 2))
        writes = scope.site.points if combine == "add" else 1
        value = value.within(EXACT // 2 // writes) if value.dtype in FLOATS else value
        parts = [as_tuple(at), value.text, *[" & ".join(conditions)] * bool(conditions)]
        stage = scope.site.name
        self.features.add(f"scatter {combine}")
        self.lines.append(
            f"{stage} = vd.scatter({as_tuple(e.text for e in shape)}, "
            f"{as_tuple(e.text for e in domain)}, "
            f"lambda {', '.join(scope.site.variables)}: {as_tuple(parts)}, "
            f'combine="{combine}", fill={self.fill(shape)}, name="{stage}")'
        )
        bound = Value.wrapping("", value.dtype, value.bound * writes + 2).bound
        self.made(Tensor(stage, stage, shape, value.dtype, bound))

    def fill(self, shape):
        """The text of what a scatter of `shape` starts from."""
        return str(self.rng.randint(0, 2))

    def whole(self):
        rng = self.rng
        usable = [t for t in self.tensors[::-1] if t.declared and t.shape]
        source = rng.choice([t for t in usable if t.unread] or usable)
        lengths = tuple(extent.value for extent in source.shape)
        forms = [form for rank, form in self.whole_forms if len(lengths) >= rank]
        forms += {1: VECTOR_FORMS, 2: MATRIX_FORMS * self.product_weight}.get(len(lengths), ())
        forms += NONEMPTY_FORMS if all(lengths) else ()
        form, dtype = rng.choice(forms), rng.choice(self.whole_dtypes)
        result = eval(form.format(t="t"), {"vd": np, "t": np.zeros(lengths, dtype)})
        if max(result.shape, default=0) > self.longest or result.size > 2 * self.most_elements:
            form, result = WHOLE_TENSOR_FORMS[0][1], np.zeros(lengths, dtype)
        operand = self.limited(Value(source.name, source.dtype, source.bound).to(dtype), 13)
        stage = f"z{next(self.numbers)}"
        site = self.site(stage, "whole", [], None)
        site.points, source.unread = max(result.size, 1) * max(*lengths, 1), False
        site.reads.append(source.stage)
        self.lines.append(f'{stage} = ({form.format(t=operand.text)}).named("{stage}")')
        shape = tuple(Extent(f"{stage}.shape[{at}]", n) for at, n in enumerate(result.shape))
        bound = (operand.bound + 2) ** 2 * math.prod(max(n, 1) for n in lengths)
        self.made(Tensor(stage, stage, shape, result.dtype.name, bound))


class _LargePrograms(Programs):
    """Large enough for the automatic schedule to tile, pack, stream and use threads."""

    longest, most_points, most_elements = 700, 1_000_000, 100_000
    whole_weight, product_weight = 8, 6

    def size(self):
        if chance(self.rng, 12):
            return super().size()
        near = self.rng.choice([48, 64, 96, 128, 128, 192, 256, 320])
        return near + self.rng.choice([0, 0, 1, -1, self.rng.randint(-15, 15)])
