"""Draw indices, and reads that stay in range by their form, by a guard or by `vd.extend`."""

import itertools
import math

from law.terms import INTEGERS, Index, Site, Value, chance, pick, spelled

MODES = ("edge", "constant", "wrap", "reflect", "symmetric")


def shifted(index, by):
    if by == 0:
        return index
    text = f"({index.text} {'+' if by > 0 else '-'} {abs(by)})"
    return Index(text, index.low + by, index.high + by)


def subscript(indices):
    return ", ".join(indices) or "()"


class Reads:
    """If `careless`, some accesses go unprotected, and `in_range` turns False when one does."""

    # A func with no shape is read over a region of about this length.
    longest = 70

    def __init__(self, rng, careless):
        self.rng, self.careless = rng, careless
        self.in_range = True
        self.features, self.sites, self.lines = set(), [], []
        self.numbers = itertools.count(1)
        self.extensions = {}

    def site(self, name, kind, indices, parent, ordered=()):
        points = math.prod(min(max(index.count, 1), self.longest) for index in indices)
        names = tuple(index.text for index in indices)
        site = Site(name, kind, names, parent, points * (parent.points if parent else 1), ordered)
        self.sites.append(site)
        self.features.add(kind)
        return site

    def slips(self):
        slipped = self.careless and chance(self.rng, 35)
        self.in_range &= not slipped
        return slipped

    def variable(self, scope, extent=None, used=()):
        """A variable: by preference one that suits `extent`, is innermost, and is not in `used`."""
        fresh = [each for each in scope.indices if each not in used] or scope.indices
        suited = [each for each in fresh if extent and each.extent == extent]
        if not chance(self.rng, 15):
            fresh = suited or fresh
        return self.rng.choice(fresh) if chance(self.rng, 45) else fresh[-1]

    def index(self, scope, v, gathers=True):
        """A function of the variable `v`."""
        rng = self.rng
        form = pick(
            rng, plain=12, shift=6, stride=2, reverse=2, divide=2, modulo=2, window=2, gather=2
        )
        c = rng.randint(2, 3)
        if form == "shift":
            result = shifted(v, rng.choice([1, -1, 2, -2, 5]))
        elif form == "stride":
            result = shifted(Index(f"({c} * {v.text})", c * v.low, c * v.high), rng.randint(0, 1))
        elif form == "reverse" and v.extent:
            last = v.extent.value - 1
            text = f"({v.extent.text} - 1 - {v.text})"
            result = Index(text, last - v.high, last - v.low, v.extent)
        elif form == "divide":
            top = shifted(v, rng.choice([0, 1, -1, -3]))
            result = Index(f"({top.text} // {c})", top.low // c, top.high // c)
        elif form == "modulo":
            result = Index(f"({shifted(v, rng.choice([0, 1, -4])).text} % {c + 1})", 0, c)
        elif form == "window":
            w = rng.choice(scope.indices)
            result = Index(f"({v.text} + {w.text})", v.low + w.low, v.high + w.high)
            if chance(rng, 35):
                result = Index(f"({v.text} - {w.text})", v.low - w.high, v.high - w.low)
        elif form == "gather" and gathers and (data := self.from_data(scope)):
            result = data
        else:
            return v
        self.features.add(form)
        return result

    def from_data(self, scope):
        tensors = [t for t in scope.tensors if t.dtype in INTEGERS]
        tensors = [t for t in tensors if t.bound <= 13 or t.stage == "ids"]
        if not tensors:
            return None
        tensor = self.rng.choice(tensors)
        value = self.read(scope, tensor, gathers=False)
        low = 0 if tensor.natural or tensor.dtype[0] == "u" else -value.bound
        return Index(f"{value.text}.astype(np.int64)", low, value.bound)

    def indices(self, scope, shape, gathers=True):
        chosen, used = [], []
        for extent in reversed(shape):
            if scope.indices and not chance(self.rng, 4):
                used.append(self.variable(scope, extent, used))
                chosen.append(self.index(scope, used[-1], gathers))
            else:
                # Python's literal would be checked while tracing, and a negative one would wrap.
                at = self.rng.randint(0, 2)
                size = extent.text if extent else "3"
                middle = (extent.value if extent else 3) // 2 - at
                chosen.append(Index(f"({size} // 2 - {at})", middle, middle))
                if size.isdigit() and not 0 <= middle < int(size):
                    chosen[-1] = Index("0", 0, 0)
        return chosen[::-1]

    def fitted(self, scope, index, extent, conditions, must_guard=False):
        """The text of an index that is in range wherever `conditions`, which may grow, hold."""
        if extent is None or fits(index, extent):
            return index.text
        if (scope.void and chance(self.rng, 50)) or self.slips():
            return index.text
        way = "guard" if must_guard or not extent.value else pick(self.rng, guard=3, wrap=1, clip=1)
        self.features.add(way)
        if way == "wrap":
            return f"{index.text} % {extent.text}"
        if way == "clip":
            return f"vd.clip({index.text}, 0, {extent.text} - 1)"
        both = chance(self.rng, 25)
        if both or index.low < 0:
            conditions.append(f"({index.text} >= 0)")
        if both or index.high >= extent.value:
            conditions.append(f"({index.text} < {extent.text})")
        return index.text

    def read(self, scope, tensor, gathers=True):
        tensor.unread = False
        indices = self.indices(scope, tensor.shape, gathers)
        pairs = list(zip(indices, tensor.shape, strict=True))
        if tensor.declared and not all(fits(*pair) for pair in pairs) and chance(self.rng, 45):
            text = f"{self.extended(scope, tensor)}[{subscript(each.text for each in indices)}]"
            return Value(text, tensor.dtype, max(tensor.bound, 1))
        scope.site.reads.append(tensor.stage)
        conditions = []
        at = [self.fitted(scope, index, extent, conditions) for index, extent in pairs]
        return self.guarded(tensor, at, conditions)

    def extended(self, scope, tensor):
        """The text of `tensor` at all integers, which is a stage that readers may share."""
        empty = any(extent.value == 0 for extent in tensor.shape)
        mode = "constant" if empty else self.rng.choice(MODES)
        self.features.add(mode)
        if (tensor.name, mode) not in self.extensions:
            name = text = f"e{next(self.numbers)}"
            fill = ", fill=1" if mode == "constant" and chance(self.rng, 50) else ""
            call = f'vd.extend({tensor.name}, "{mode}"{fill}, name="{name}")'
            owner = next((site.parent for site in self.sites if site.name == tensor.stage), None)
            if owner:
                # The tensor is a func inside another, so its name is not bound out here.
                text = call
            else:
                self.lines.append(f"{name} = {call}")
            region = [Index("", -2, extent.value + 1) for extent in tensor.shape]
            self.site(name, "extend", region, owner).reads.append(tensor.stage)
            self.extensions[tensor.name, mode] = name, text
        name, text = self.extensions[tensor.name, mode]
        scope.site.reads.append(name)
        return text

    def earlier(self, scope):
        """A read of the enclosing recurrence at an earlier point."""
        rng, recurrence = self.rng, scope.recurrence
        tensor = rng.choice(recurrence.components)
        leading = rng.randrange(len(recurrence.over))
        at, conditions = [], []
        for axis, (v, extent) in enumerate(zip(recurrence.point, tensor.shape, strict=True)):
            if axis == recurrence.over[leading]:
                back = shifted(v, rng.choice([1, 1, 2, 3]) * (1 if recurrence.reverse else -1))
                if self.slips():
                    at.append(f"{back.text} % {extent.text}")
                else:
                    at.append(self.fitted(scope, back, extent, conditions, must_guard=True))
            elif axis in recurrence.over[:leading] or not self.wanders(scope):
                at.append(v.text)
            else:
                recurrence.site.mixes_free_axes = True
                index = self.index(scope, self.variable(scope, extent))
                at.append(self.fitted(scope, index, extent, conditions))
        return self.guarded(tensor, at, conditions)

    def wanders(self, scope):
        return chance(self.rng, 35 if scope.site is scope.recurrence.site else 80)

    def guarded(self, tensor, at, conditions):
        text = f"{tensor.name}[{subscript(at)}]"
        if conditions:
            other = f"{spelled(tensor.dtype)}({self.rng.randint(0, 1)})"
            other = other if tensor.dtype == "bool" else str(self.rng.randint(0, 1))
            text = f"vd.where({' & '.join(conditions)}, {text}, {other})"
        return Value(text, tensor.dtype, max(tensor.bound, 1))


def fits(index, extent):
    return index.extent == extent or (index.low >= 0 and index.high < extent.value)
