"""Valid models on which LiteRT's reference kernels or tflite-micro are wrong, or give no result."""

from goldnn.reference_faults.recognition import known_reference_fault, reference_faults_met
from goldnn.reference_faults.table import REFERENCE_FAULTS, ReferenceFault

__all__ = ["REFERENCE_FAULTS", "ReferenceFault", "known_reference_fault", "reference_faults_met"]
