"""Cases as files for other test harnesses: a C header, C++ for Android or TIM-VX, or models with their tensors."""

from goldnn.cases.formats.c import c_header
from goldnn.cases.formats.cpp import cpp_examples
from goldnn.cases.formats.files import CaseFormat, case_files, write_case

__all__ = ["CaseFormat", "c_header", "case_files", "cpp_examples", "write_case"]
