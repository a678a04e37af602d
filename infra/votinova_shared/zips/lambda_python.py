"""Lists the modules that a Lambda function can import without having them in its zip.

Tests check the lists against Lambda's runtime.
"""

import functools
import sys

LARGEST_CODE = 262_144_000  # Lambda's limit for a function and its layers, in unzipped bytes
IN_THE_LAYER = ("votinova_receiver", "aws_lambda_powertools", "typing_extensions")
# Maps a Powertools module to the optional dependency that it imports. This project's Lambda layer
# includes Powertools, but none of these dependencies.
EXTRAS = {
    f"aws_lambda_powertools.{part}": module
    for part, module in {
        "event_handler.middlewares.openapi_validation": "pydantic",
        "event_handler.middlewares.schema_validation": "fastjsonschema",
        "event_handler.openapi.compat": "pydantic",
        "event_handler.openapi.dependant": "pydantic",
        "event_handler.openapi.encoders": "pydantic",
        "event_handler.openapi.models": "pydantic",
        "event_handler.openapi.params": "pydantic",
        "event_handler.openapi.swagger_ui": "pydantic",
        "utilities.auth.jwt.verifier": "jwt",
        "utilities.data_masking": "jsonpath_ng",
        "utilities.idempotency.persistence.cache": "redis",
        "utilities.idempotency.persistence.redis": "redis",
        "utilities.idempotency.serialization.pydantic": "pydantic",
        "utilities.kafka.deserializer.avro": "avro",
        "utilities.kafka.deserializer.protobuf": "google",
        "utilities.kafka.serialization.pydantic": "pydantic",
        "utilities.parser": "pydantic",
        "utilities.validation": "fastjsonschema",
    }.items()
}
# Powertools' Tracer imports the X-Ray SDK only when `Tracer()` is called.
X_RAY_SDK = "aws_xray_sdk"
TRACER_NAMES = {
    "aws_lambda_powertools.Tracer",
    "aws_lambda_powertools.tracing.Tracer",
    "aws_lambda_powertools.tracing.tracer.Tracer",
}
_IN_THE_RUNTIME = """awslambdaric boto3 botocore dateutil jmespath pip s3transfer simplejson six
    snapshot_restore_py tzdata urllib3"""
# Modules that Python has removed, listed under the last version that has them.
_UNTIL = {
    (3, 11): "asynchat asyncore distutils imp pkg_resources setuptools smtpd",
    (3, 12): """aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap nis nntplib ossaudiodev
        pipes sndhdr spwd sunau telnetlib uu xdrlib""",
}
_SINCE_3_14 = {"annotationlib", "compression"}

# Lambda's runtime imports these modules before it looks at the zip. So a user's file with one of
# these names is never imported.
LOADED_FIRST = """abc atexit builtins codecs collections contextlib copyreg decimal encodings enum
    functools importlib io itertools json keyword linecache logging math numbers operator os re
    reprlib site stat string sys textwrap threading time traceback types warnings weakref"""
# boto3 and votinova_receiver need these modules. A user's file with the same name, such as
# `queue.py`, would hide the real module.
_LOADED_LATER = """array base64 binascii bisect boto3 botocore calendar concurrent contextvars copy
    dataclasses datetime dateutil dis email getpass gzip hashlib heapq hmac html http inspect
    ipaddress msvcrt multiprocessing opcode pathlib pickle platform pyexpat queue quopri random
    s3transfer select selectors signal socket ssl struct subprocess sysconfig tempfile typing
    unicodedata urllib urllib3 uuid votinova_receiver winreg xml zlib zoneinfo"""

Version = tuple[int, int]


@functools.cache
def modules(python: Version) -> set[str]:
    """Return the top-level modules that Lambda's runtime supplies for a Python version."""
    available = {*sys.stdlib_module_names, *_IN_THE_RUNTIME.split()}
    for last_version, names in _UNTIL.items():
        if python <= last_version:
            available.update(names.split())
        else:
            available.difference_update(names.split())
    return available | _SINCE_3_14 if python >= (3, 14) else available - _SINCE_3_14


def loaded_later(python: Version) -> list[str]:
    """Return the names of the modules that boto3 and votinova_receiver need."""
    of_this_version = ["glob", "token"] if python >= (3, 13) else ["ast"]
    return _LOADED_LATER.split() + of_this_version
