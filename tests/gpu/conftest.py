import pytest

from gpu.running import ON_CARD
from vecdsl.runtime.cuda import card

_launches = []


@pytest.fixture(scope="package", autouse=True)
def _count_launches():
    def counted(function, *arguments, launch=card._Function.launch):
        launch(function, *arguments)
        _launches.append(None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(card._Function, "launch", counted)
        yield


@pytest.fixture(autouse=True)
def _runs_where_it_should():
    _launches.clear()
    yield
    assert bool(_launches) == ON_CARD, f"{len(_launches)} launches reached NVIDIA's driver"
