import pytest


@pytest.fixture(scope="session")
def default():
    """The template of `cdk synth` without settings."""
    from tests.support.synth import default_template

    return default_template()
