"""What this machine offers for screening."""

import os

from bilatera.errors import SetupError
from bilatera.inference.bundle import Bundle
from bilatera.inference.local import LocalRunner
from bilatera.inference.runner import Device
from bilatera.runtime.pool import Crash, run_isolated


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_device(bundle: Bundle, device: Device) -> None:
    """Raise `SetupError` unless the models load there. A child tries, since CUDA survives no fork."""
    if device is Device.CUDA:
        for _, fault in run_isolated(_cuda_fault, [bundle], processes=1, timeout_s=300):
            if fault:
                raise SetupError(
                    f"CUDA was asked for, but {fault.reason}" if isinstance(fault, Crash) else fault
                )


def _cuda_fault(bundle: Bundle) -> str:
    try:
        LocalRunner(bundle, device=Device.CUDA)
    except SetupError as error:
        return str(error)
    return ""
