"""Run a stencil over a chunked array on a Dask cluster. The kernel travels to the workers."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import vecdsl as vd


@vd.kernel
def diffuse(heat, rate):
    """One step of the heat equation, on a plate whose edges are insulated."""
    u = vd.extend(heat, "edge")

    @vd.func(heat.shape)
    def later(y, x):
        return u[y, x] + rate * (
            u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1] - 4 * u[y, x]
        )

    return later


def main():
    plate = np.random.default_rng(0).random((1000, 1200), np.float32)
    chunked = da.from_array(plate, chunks=(250, 300))
    # Each chunk gets a rim of its neighbours' elements, as deep as the stencil reaches.
    later = da.map_overlap(
        lambda chunk: diffuse(chunk, 0.2), chunked, depth=1, boundary="none", meta=plate[:0, :0]
    )
    # Dask runs chunks side by side, so a kernel needs no threads of its own.
    workers = {"n_workers": 2, "threads_per_worker": 1, "env": {"VECDSL_NUM_THREADS": "1"}}
    with (
        LocalCluster(**workers, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        result = later.compute()
        loads = sum(client.run(lambda: sum(vd.cache_info())).values())
    np.testing.assert_allclose(result, diffuse(plate, 0.2), atol=1e-6)
    assert loads < chunked.npartitions
    print(f"{chunked.npartitions} chunks agree with the whole; the workers loaded {loads} variants")


if __name__ == "__main__":
    main()
