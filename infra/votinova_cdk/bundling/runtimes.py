"""Checks a project's `requires-python` against the function's Python runtime."""

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from votinova_shared.zips.lambda_python import Version

from ..validation import ConfigurationError

RUNTIMES: tuple[Version, ...] = ((3, 11), (3, 12), (3, 13), (3, 14))
# Lambda's exact Python version is unknown, so 3.13.99 stands for the newest 3.13.x.
LATEST_PATCH = 99


def argument_for(python: Version) -> str:
    return "runtime=lambda_.Runtime.PYTHON_{}_{}".format(*python)


def require_supported(python: Version, requires_python: str, source: object) -> None:
    """Check that `requires_python` allows the function's Python version.

    uv's own check is incomplete: for example, uv ignores upper bounds.
    """
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        message = (
            f"{source} has requires-python = {requires_python!r}, which isn't a valid version "
            "range."
        )
        raise ConfigurationError(message) from None
    if _allows(allowed, python):
        return
    fitting = [runtime for runtime in RUNTIMES if _allows(allowed, runtime)]
    if fitting:
        nearest = min(fitting, key=lambda runtime: abs(runtime[1] - python[1]))
        fix = f"Pass {argument_for(nearest)}, or change requires-python."
    else:
        fix = "Change requires-python, or pass a matching runtime= (3.11 or later)."
    major, minor = python
    raise ConfigurationError(
        f'{source} has requires-python = "{requires_python}", but the function runs Python '
        f"{major}.{minor}. {fix}"
    )


def _allows(allowed: SpecifierSet, python: Version) -> bool:
    """Return whether `allowed` includes some patch release of `python`, such as 3.13.2 of 3.13."""
    major, minor = python
    return any(f"{major}.{minor}.{patch}" in allowed for patch in range(LATEST_PATCH + 1))
