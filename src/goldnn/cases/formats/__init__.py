"""Cases as files for other test harnesses: a C header, Android's C++ examples, or .tflite files with their tensors."""

from goldnn.cases.formats.c import c_header
from goldnn.cases.formats.cpp import cpp_examples
from goldnn.cases.formats.files import case_files, write_case

__all__ = ["c_header", "case_files", "cpp_examples", "write_case"]
