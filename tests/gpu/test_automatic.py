import pytest

import vecdsl as vd
from gpu.choices import CHOICES
from gpu.running import check, noise


@pytest.mark.parametrize("name", CHOICES)
def test_each_choice_gives_the_result_of_the_cpu(name):
    kernel = vd.kernel(CHOICES[name].function)
    check(kernel, *[noise(*shape) for shape in CHOICES[name].shapes], against=kernel)
