"""Other runtimes and devices, behind one protocol."""

from typing import TYPE_CHECKING

from goldnn.backends.protocol import Backend, DeviceError, LoadedModel
from goldnn.lazy import lazy_exports

if TYPE_CHECKING:
    from goldnn.backends.device import DEFAULT_TIMEOUT_SECONDS, Device
else:  # a back end's own process starts sooner without these
    __getattr__ = lazy_exports(__name__, {"DEFAULT_TIMEOUT_SECONDS": "device", "Device": "device"})

__all__ = ["DEFAULT_TIMEOUT_SECONDS", "Backend", "Device", "DeviceError", "LoadedModel"]
