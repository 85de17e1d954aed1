"""Other runtimes and devices, behind one protocol."""

from goldnn.backends.device import DEFAULT_TIMEOUT_SECONDS, Device
from goldnn.backends.protocol import Backend, DeviceError, LoadedModel

__all__ = ["DEFAULT_TIMEOUT_SECONDS", "Backend", "Device", "DeviceError", "LoadedModel"]
