"""Connects to a Ray cluster, or starts a private one."""

import atexit
import re
import tempfile

import ray

from .._errors import Error

# The first release that enables token authentication by default. Also in pyproject.toml.
MIN_RAY_VERSION = (2, 61)


def _check_ray_version() -> None:
    if tuple(map(int, re.findall(r"\d+", ray.__version__)[:2])) < MIN_RAY_VERSION:
        required = ".".join(map(str, MIN_RAY_VERSION))
        raise Error(
            f"Ray {ray.__version__} is installed, expected {required} or later: older releases do "
            "not authenticate clients by default. "
            f"Run `pip install 'ray>={required}'` on every node",
            "unsupported_version",
        )


def _is_cluster_configured() -> bool:
    """Whether `ray.init()` would join a cluster. Ray has no public function for this."""
    from ray._private.services import get_ray_address_from_environment

    return get_ray_address_from_environment(None, None) not in (None, "local")


def _start_private_cluster() -> None:
    """Ray sets mode 777 on its directory of logs and spilled objects, so it gets a 700 parent."""
    # No prefix, since the paths of Ray's sockets must fit in 107 bytes.
    parent = tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True)
    atexit.register(parent.cleanup)
    atexit.register(ray.shutdown)  # runs before the cleanup
    ray.init("local", _temp_dir=f"{parent.name}/ray")


def connect_to_cluster() -> None:
    """Checks Ray's version, and joins or starts a cluster unless Ray is already initialized."""
    _check_ray_version()
    if ray.is_initialized():
        return
    try:
        if _is_cluster_configured():
            ray.init()
        else:
            _start_private_cluster()
    except ray.exceptions.AuthenticationError as error:
        raise Error(f"Ray authentication failed: {error}", "bad_config") from error
