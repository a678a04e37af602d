import pytest


@pytest.fixture
def acted(rig):
    rig.equip_consumer()
    return []
