"""From expressions that are right in real arithmetic, to one that rounds as the kernel does.

A best-first search over rewrites. The more roundings an expression shares with the kernel, the more
elements it gives exactly, so that share leads the way.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.formulas import INFIX, WIDER, Kernel, Node, build, constant, fma, signed
from opdiff.arithmetic.guesses import KERNELS, parse
from opdiff.dtypes import Array

_IDENTITIES = """
    (a * b) * c = a * (b * c);  (a + b) + c = a + (b + c);  a * (b + c) = a * b + a * c;  a * b + c = fma(a, b, c);
    a / b = a * (1 / b);  (a * b) / c = a * (b / c);  (a / b) / c = a / (b * c);  (a / b) / c = (a / c) / b;
    (a + b) / c = a / c + b / c;  a * (b + 1) = a * b + a;  a * (1 - b) = a - a * b;  a / (b / c) = (a * c) / b;
    1 / sqrt(a) = rsqrt(a);  1 / (1 + exp(-a)) = sigmoid(a);  exp(a) - 1 = expm1(a);  log(1 + a) = log1p(a)
"""
_PAIRS = [[parse(x, {k: Node(k) for k in "abc"}) for x in rule.split("=")] for rule in _IDENTITIES.split(";")]
_RULES = _PAIRS + [pair[::-1] for pair in _PAIRS]
_EXACT: dict[str, Any] = INFIX | {"neg": np.negative, "fma": fma, "where": np.where}
_BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_MOST_OPERANDS = 2000  # of one size, to build on
_BUDGET, _KERNEL_COST = 130_000, 300  # in operations of the expressions that are tried: about a second
_POINTS = 8  # tell real functions apart
_SIZE_PENALTY, _REPEAT_PENALTY = 0.012, 0.015  # in shares of the elements


class Search:
    """`known` and `target` hold the same elements. `kernels` are for those elements, and for any array."""

    def __init__(self, known: dict[str, Array], target: Array, kernels: tuple[Kernel, Kernel]) -> None:
        self.known, self.target, self.kernels, self.own = known, target, kernels, target.dtype.name
        self.real = "float64" if self.own == "float64" else "float32"
        self.rtol, self.work = max(1e-5, 4 * dtypes.eps(self.own)), 0
        self.memo: dict[tuple[str, str], Array] = {}
        self.rewrites: dict[str, list[Node]] = {}

    def values(self, node: Node, dtype: str) -> Array:
        if (found := self.memo.get((node.key, dtype))) is not None:
            return found
        inner = dtype if node.op != "cast" else WIDER[dtype] if dtype == self.own else self.own
        args = [self.values(arg, inner) for arg in node.args]
        if not args:
            found = self.known[node.op] if node.value is None else np.full(len(self.target), node.value)
        elif node.op in KERNELS:
            self.work += _KERNEL_COST
            found = self.kernels[0](node.op, *args)
        else:
            found = args[0] if node.op == "cast" else _EXACT[node.op](*args)
        return self.memo.setdefault((node.key, dtype), dtypes.cast(found, dtype))

    def closest(self, guesses: list[Node], hints: list[Node]) -> Node | None:
        """The smallest of those that give the most elements. `hints` hold parts that may be of use."""
        self.parts = [part for node in hints + guesses for part in node.walk()]
        queue: list[tuple[float, int, Node]] = []
        tried: dict[str, tuple[float, int, int, Node]] = {}
        breadth_first: list[Node] = []
        outcomes, bits = Counter[bytes](), self.target.view(f"u{self.target.itemsize}")

        def has_exact(nodes: Iterable[Node]) -> bool:
            shares = []
            for node in nodes:
                self.work += node.size
                if node.key not in tried:
                    outcomes[outcome := (values := self.values(node, self.own)).tobytes()] += 1
                    shares.append(share := np.count_nonzero(values.view(bits.dtype) != bits) / len(bits))
                    tried[node.key] = share, node.size, len(tried), node
                    rank = share + _SIZE_PENALTY * node.size + _REPEAT_PENALTY * outcomes[outcome]
                    heapq.heappush(queue, (rank, len(tried), node))
                    breadth_first.append(node)
            return 0 in shares

        def batches() -> Iterator[Iterable[Node]]:
            yield (near := list(self._near(guesses)))
            yield from map(self._neighbours, near)
            yield self._near(self._enumerated() if self.target.all() else ())  # zeros mean a branch
            for node in breadth_first:  # in turns, since the share can mislead
                yield from map(self._neighbours, (heapq.heappop(queue)[2], node))

        any(has_exact(batch) or self.work > _BUDGET for batch in batches())
        best: Any = None
        while tried and best is not (best := min(tried.values())[3]):  # simplify it
            has_exact(node for node in self._neighbours(best) if node.size < best.size)
        return best

    def _near(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """Those that differ from the target by rounding only; in 16 bits also computed in float32."""
        for node in nodes:
            for form in (node, Node("cast", node))[: 2 if self.target.itemsize == 2 else 1]:
                values = dtypes.widen(self.values(form, self.own))
                if np.isclose(values, dtypes.widen(self.target), 10 * self.rtol, 0).mean() > 0.8:
                    yield form

    @cached_property
    def _small(self) -> "Enumeration":
        numbers = [*dict.fromkeys([1, 2, *(part.value for part in self.parts if part.value)])][:5]
        calls = {x.key: x for x in self.parts if x.op in KERNELS and x.size < 3 and not x.uses("g")}
        atoms = [*(Node(name) for name in self.known if name != "g"), *map(constant, numbers)]
        atoms += [build("neg", atoms[0]), *list(calls.values())[:2]]
        kernels = sorted({"exp", *([x.op for x in calls.values() if not x.args[1:]] or ["log", "sqrt"])})
        values = np.stack([self.values(atom, self.real)[:_POINTS] for atom in atoms])
        return Enumeration(atoms, values, kernels, self.kernels[1])

    def _enumerated(self) -> Iterator[Node]:
        g = Node("g") if "g" in self.known else constant(1)
        slope = dtypes.cast(self.target, self.real) / self.values(g, self.real)
        return (build("*", g, node) for node in self._small.splits(slope[:_POINTS], self.rtol))

    def _neighbours(self, node: Node) -> Iterator[Node]:
        for key, part in {part.key: part for part in node.walk() if part.op != "neg"}.items():
            if key not in self.rewrites:
                self.rewrites[key] = list(self._rewritten(part))
            yield from (node.replace(part, new) for new in self.rewrites[key])
            if part.args and (self.target.itemsize == 2 or part is signed(node)[1]):
                yield from (node.replace(part, Node("cast", x)) for x in (part, Node("cast", part)))

    def _rewritten(self, node: Node) -> Iterator[Node]:
        if node.op in ("cast", "where"):
            yield from node.args[-2:]
        elif node.value and node.value * 256 % 1:  # a constant may have been computed from rounded ones
            yield from map(constant, np.nextafter(*dtypes.cast([[node.value] * 2, [0, np.inf]], self.real)))
        elif node.value is None and not node.uses("g") and ">" not in node.op:
            self.work += _KERNEL_COST // 3
            equals = self._small.equal_to(self.values(node, self.real)[None, :_POINTS], self.rtol, 6)
            yield from (new for _, new in equals if new.size <= node.size + 1)
        for pattern, replacement in _RULES:
            yield from (_filled(replacement, found) for found in _matches(pattern, node, {}))


class Enumeration:
    """Every expression of up to three operations on some atoms, looked up by its values at a few points."""

    def __init__(self, atoms: list[Node], values: Array, kernels: list[str], kernel: Kernel) -> None:
        """`values` has a row for each atom, and a column for each point."""
        self.atoms, self.ops = atoms, [*_BINARY, *kernels]
        self.values, self.recipes = values, np.zeros((len(atoms), 3), int)
        by_size = [np.arange(len(atoms))]
        for size in range(3):
            pairs = [np.reshape(np.meshgrid(by_size[n], by_size[size - n]), (2, -1)) for n in range(size + 1)]
            (a, b), last, start = np.hstack(pairs), by_size[size], len(self.values)
            for k, op in enumerate(self.ops):
                i, j = (last, last) if op in kernels else (a, b) if op == "/" else (a[a <= b], b[a <= b])
                new = kernel(op, self.values[i]) if op in kernels else _BINARY[op](*self.values[[i, j]])
                varies = np.isfinite(new).all(1) & (np.ptp(new, axis=1) > 1e-4 * np.abs(new[:, 0]) + 1e-6)
                if op in "+-":  # a sum that equals something smaller only cancels, as (x + 1) - 1 does
                    varies &= ~np.isin(_fingerprints(new, 3), _fingerprints(self.values[by_size[0]], 3))
                self.values = np.vstack([self.values, new[varies]])
                self.recipes = np.vstack([self.recipes, np.stack([np.full_like(i, k), i, j], 1)[varies]])
            first = np.unique(_fingerprints(self.values, 5), return_index=True)[1]
            by_size.append(np.sort(first[first >= start])[:_MOST_OPERANDS])
        norms = np.abs(self.values).sum(1)
        self.operands, self.order = np.concatenate(by_size[:3]), np.argsort(norms, kind="stable")
        self.norms = norms[self.order]

    def node(self, index: int) -> Node:
        if index < len(self.atoms):
            return self.atoms[index]
        op, i, j = self.recipes[index]
        return build(self.ops[op], *map(self.node, (i, j) if op < len(_BINARY) else (i,)))

    def equal_to(self, rows: Array, rtol: float, most: int) -> Iterator[tuple[int, Node]]:
        """The smallest expressions that have one of these rows of values, each with the row's number."""
        low, high = (np.searchsorted(self.norms, np.abs(rows).sum(1) * (1 + x)) for x in (-rtol, rtol))
        counts = np.minimum(high - low, 100_000 // len(rows))
        row = np.repeat(np.arange(len(rows)), counts)
        index = self.order[np.arange(len(row)) - (counts.cumsum() - counts - low)[row]]
        signs = np.sign((self.values[index] * rows[row]).sum(1, keepdims=True))
        hits = np.flatnonzero(np.isclose(self.values[index] * signs, rows[row], 10 * rtol, 0).all(1))
        for k in hits[np.argsort((index[hits] + 1) * (row[hits] + 1), kind="stable")][:most]:
            yield row[k], self.node(index[k]) if signs[k, 0] > 0 else build("neg", self.node(index[k]))

    def splits(self, target: Array, rtol: float) -> Iterator[Node]:
        """Larger expressions with these values: one operation on two of the small ones."""
        a = self.values[self.operands]
        for op, rest in (("+", target - a), ("-", a + target), ("*", target / a), ("/", target * a)):
            for k, b in self.equal_to(rest, rtol, 20):
                other = self.node(self.operands[k])
                if op in "*/" or b.op != "+" or other.key not in [signed(term)[1].key for term in b.args]:
                    yield build(op, b, other)


def _fingerprints(rows: Array, digits: int) -> Array:
    return np.log(np.abs(rows).sum(1)).round(digits)


def _matches(pattern: Node, node: Node, found: dict[str, Node]) -> Iterator[dict[str, Node]]:
    """Each way to give the pattern's variables values that make it the node."""
    sign, inner = signed(node)
    if pattern.op == "neg":
        yield from _matches(pattern.args[0], build("neg", node), found)
    elif not pattern.args:
        if (pattern if pattern.value else found.get(pattern.op, node)).key == node.key:
            yield found | {pattern.op: node}
    elif inner.op == pattern.op and (sign > 0 or pattern.op in ("*", "/")):
        for first, *rest in (inner.args, inner.args[::-1]) if pattern.op in ("+", "*") else (inner.args,):
            ways, args = [found], (first if sign > 0 else build("neg", first), *rest)
            for part, arg in zip(pattern.args, args, strict=True):
                ways = [more for way in ways for more in _matches(part, arg, way)]
            yield from ways


def _filled(pattern: Node, found: dict[str, Node]) -> Node:
    args = [_filled(arg, found) for arg in pattern.args]
    return build(pattern.op, *args) if args else found.get(pattern.op, pattern)
