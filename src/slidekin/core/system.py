"""The process environment: CPU count, cache directory, telemetry and subprocesses."""

import os
import sys
from pathlib import Path


def get_cpu_count() -> int:
    """Return ``SLIDEKIN_THREADS``, or else the number of CPUs that this process may run on."""
    requested = os.environ.get("SLIDEKIN_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return os.process_cpu_count() or 1


def get_cache_directory(purpose: str) -> Path:
    """Create and return the subdirectory ``purpose`` of ``SLIDEKIN_CACHE`` or the user's cache."""
    from platformdirs import user_cache_path

    directory = Path(os.environ.get("SLIDEKIN_CACHE") or user_cache_path("slidekin")) / purpose
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def disable_telemetry() -> None:
    """Disable telemetry, in child processes too. Call before importing OpenVINO or the hub."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def make_python_command(module: str) -> list[str]:
    """Return the command line that runs ``module`` in a new interpreter.

    Unlike ``multiprocessing``, it does not re-import the user's script. ``-P`` prevents Python
    files in the working directory from shadowing libraries.
    """
    return [sys.executable, "-P", "-m", module]
