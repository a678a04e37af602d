"""Lambda's entry point for the receiver. Built on import, so that Lambda's init phase does it."""

import os

from botocore.session import Session

from .settings import Settings
from .wiring import Wiring

handler = Wiring(Settings.from_environment(os.environ), Session()).receiver()
