"""What can be told of a model without data: its costs, what runtimes refuse or get wrong, and what a device takes."""

from goldnn.inspection.device_support import Partition, Support, Trial, device_support
from goldnn.inspection.hazards import Hazard
from goldnn.inspection.survey import Inspection, OperatorFacts, inspect_model

__all__ = ["Hazard", "Inspection", "OperatorFacts", "Partition", "Support", "Trial", "device_support", "inspect_model"]
