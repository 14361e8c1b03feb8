"""A 3x3 box blur in two passes. By hand: strips in parallel, each with a sliding window of rows."""

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, float32_lanes, uniform

STRIP = 32
THIRD = 1 / 3


def formula(image: Array) -> Array:
    rows = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) * THIRD
    return (rows[:-2] + rows[1:-1] + rows[2:]) * THIRD


@vd.kernel
def blur(image: vd.Tensor) -> vd.Tensor:
    height, width = image.shape

    @vd.func
    def rows(y: vd.Tensor, x: vd.Tensor) -> vd.Tensor:
        return (image[y, x] + image[y, x + 1] + image[y, x + 2]) * THIRD

    @vd.func((height - 2, width - 2))
    def out(y: vd.Tensor, x: vd.Tensor) -> vd.Tensor:
        return (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) * THIRD

    return out


def schedule(*, per_vector: bool = False) -> vd.Schedule:
    """`rows` is computed a row at a time, or a vector at a time."""
    s, lanes = vd.Schedule(), float32_lanes()
    s["out"].split("y", STRIP).parallel("yo").vectorize("x", lanes)
    s["rows"].store_at("out", "yo").compute_at("out", "xo" if per_vector else "yi")
    s["rows"].vectorize("x", lanes)
    return s


def _cost(image: Shape) -> Work:
    height, width = image
    results = (height - 2) * (width - 2)
    return Work(4 * (height * width + results), 6 * results)


WORKLOAD = Workload(
    blur,
    formula,
    shapes={"small": [(71, 133)], "cpu": [(2050, 3074)], "gpu": [(6146, 9218)]},
    cost=_cost,
    draw=uniform,
    hand={"by rows": schedule, "by vectors": lambda: schedule(per_vector=True)},
)
