"""Every small expression over some variables, constants and kernels, looked up by its values."""

from collections.abc import Iterator

import numpy as np

from opdiff.arithmetic.expressions import Node, build, signed
from opdiff.arithmetic.formulas import Kernel
from opdiff.dtypes import Array

_BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_MOST_OPERANDS = 2000  # of one size, to build on


class Enumeration:
    """Up to three operations. `values` has a row for each atom, and a column for each point."""

    def __init__(self, atoms: list[Node], values: Array, kernels: list[str], kernel: Kernel) -> None:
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
