"""Screens mammogram studies for what readers miss.

The public API is the names in `__all__`. Each is imported at its first use, so that importing this is quick.
"""

import importlib
import os

TYPE_CHECKING = False  # Importing `typing` would take longer than all the rest.

if TYPE_CHECKING:
    from bilatera.api import Results, maps, rows, screen
    from bilatera.errors import BilateraError
    from bilatera.gateway.client import Client, Credentials, ServiceError
    from bilatera.inference.bundle import Bundle
    from bilatera.intake.discover import find_studies
    from bilatera.v1.result_pb2 import StudyResult

__version__ = "0.4.0"

RESEARCH_NOTICE = "For research use only. Bilatera is not a medical device."

__all__ = [
    "RESEARCH_NOTICE",
    "BilateraError",
    "Bundle",
    "Client",
    "Credentials",
    "Results",
    "ServiceError",
    "StudyResult",
    "__version__",
    "find_studies",
    "maps",
    "rows",
    "screen",
]

_MODULES = {
    **dict.fromkeys(("Results", "maps", "rows", "screen"), "api"),
    **dict.fromkeys(("Client", "Credentials", "ServiceError"), "gateway.client"),
    "BilateraError": "errors",
    "Bundle": "inference.bundle",
    "StudyResult": "v1.result_pb2",
    "find_studies": "intake.discover",
}

# onnxruntime reads this as it is imported; nothing here may call out.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if not TYPE_CHECKING:  # A type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
