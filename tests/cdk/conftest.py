import pytest


@pytest.fixture(scope="session")
def default():
    """The template of `cdk synth` without settings."""
    from tests.support.synth import default_stack, template

    return template(default_stack())
