"""The generator as Hypothesis strategies. Each of its choices is a draw, so failures shrink."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from law.algorithms import draw_program

programs = st.randoms(use_true_random=False).map(draw_program)


def seeded(examples):
    """Settings under which every run draws the same examples."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
