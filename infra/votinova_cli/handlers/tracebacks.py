"""Shows a failure in the user's code without the frames of what called it."""

import sysconfig
import traceback
from itertools import dropwhile

import votinova_cli
import votinova_receiver

_OURS = (
    *(each.__path__[0] for each in (votinova_cli, votinova_receiver)),
    "<frozen",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def users_traceback(error: BaseException) -> list[str]:
    report = traceback.TracebackException.from_exception(error)
    _trim(report)
    return "".join(report.format()).removesuffix("\n").split("\n")


def _trim(report: traceback.TracebackException) -> None:
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OURS)]
    # importlib and asyncio stand between our frames and the user's first.
    report.stack[:] = dropwhile(lambda frame: frame.filename.startswith(_STANDARD_LIBRARY), frames)
    for other in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if other:
            _trim(other)
