"""Cases as files for other test harnesses: a C header, Android's C++ examples, or .tflite files with their tensors."""

from goldnn.cases.formats.c import c_header
from goldnn.cases.formats.cpp import cpp_examples
from goldnn.cases.formats.files import write_case

__all__ = ["c_header", "cpp_examples", "write_case"]
