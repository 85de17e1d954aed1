"""The settings that onnxruntime takes. Only the optimization level and the number of threads have an effect."""

import enum
from dataclasses import dataclass, field

from goldnn.errors import RunError


class GraphOptimizationLevel(enum.IntEnum):
    """QDQ groups fold from `ORT_ENABLE_EXTENDED` on."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class _Options:
    """Any other attribute may be set too."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RunError(f"there is no config entry {key!r}")
        return self._entries[key]


@dataclass
class SessionOptions(_Options):
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    """0 means the usable cores."""
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry


class RunOptions(_Options):
    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry


def set_default_logger_severity(severity: int) -> None:
    """goldnn keeps no log."""
