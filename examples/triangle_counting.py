"""Count the triangles of a sparse graph, by merging sorted lists of neighbours.

Each edge is stored once, at its lower end: those of `v` are `targets[starts[v]:starts[v + 1]]`.
"""

import numpy as np

import vecdsl as vd


@vd.kernel
def triangles(starts, targets):
    def shared_neighbours(u, v):
        def step(state, k):
            a, b, count = state
            left, right = targets[a], targets[b]
            return a + (left <= right), b + (right <= left), count + (left == right)

        ended = lambda state: (state[0] == starts[u + 1]) | (state[1] == starts[v + 1])
        return vd.fold(2 * targets.size, (starts[u], starts[v], 0), step, until=ended)[2]

    @vd.func(starts.size - 1)
    def at_vertex(u):
        edges = vd.range(starts[u], starts[u + 1])
        return vd.sum(edges, lambda edge: shared_neighbours(u, targets[edge]))

    return at_vertex.sum()


def main():
    upper = np.triu(np.random.default_rng(0).random((200, 200)) < 0.05, 1)
    starts, targets = np.r_[0, upper.sum(1).cumsum()], upper.nonzero()[1]
    found, adjacent = triangles(starts, targets), (upper | upper.T).astype(int)
    # A triangle is six closed walks of three steps.
    assert found == np.trace(adjacent @ adjacent @ adjacent) // 6
    print(f"{found} triangles among {targets.size} edges")


if __name__ == "__main__":
    main()
