"""The entry point: a generated CPython built-in function through which Python runs a partition.

A tiny model takes a microsecond or two, which checking arrays and making new ones in Python would double. So this is a
function of CPython's METH_FASTCALL kind that does both, through the C interfaces of CPython and NumPy. In Python:

    def run(control, *inputs):    # and then the run's context, if the steps have loops
        if the inputs are not arrays of exactly the right types and shapes, in C order:
            return None
        outputs = [np.empty(shape, dtype) for shape, dtype in control.outputs]
        if another thread is using the arena:
            return control.when_busy(*inputs)
        with the GIL released:
            run the steps (driver.py), and every so often in a loop: control.poll(context, the branch)
        if a check has failed:
            control.when_failed(the status record)    # raises
        return outputs

The code is compiled once. What differs between partitions is in the control block (`control.py`), its `self`.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from goldnn.native.ir import Function, Pointer, Value
from goldnn.native.kernels import SYMBOL, WORD_BYTES
from goldnn.native.memory import ARENA_SLOT, CONSTANTS_SLOT, FIRST_CALLER_SLOT
from goldnn.native.runtime.control import Control, PortField
from goldnn.native.runtime.driver import Job, run_steps, store_release, word
from goldnn.native.status import STATUS_BYTES, STATUS_SLOT, has_failed, new_status, report_failure
from goldnn.native.targets import Target

CYCLES_BETWEEN_POLLS = 50_000_000
"""Some hundredths of a second: soon enough for Ctrl-C, and seldom enough to wait for the GIL."""
_C_CONTIGUOUS = 1
_OBJECT_HEADER = object.__basicsize__


class _ArrayField:
    """Byte offsets in NumPy's array structure, which are part of its stable binary interface."""

    TYPE = _OBJECT_HEADER - 8
    DATA = _OBJECT_HEADER
    RANK = _OBJECT_HEADER + 8
    SHAPE = _OBJECT_HEADER + 16
    DTYPE = _OBJECT_HEADER + 40
    FLAGS = _OBJECT_HEADER + 48


_DTYPE_CODES = _OBJECT_HEADER + 8
"""Where NumPy's structure for a dtype has a character each for its kind, its type and its byte order."""
_THREE_CHARACTERS = 0xFFFFFF


def _dtype_codes(dtype: Pointer) -> Value:
    """Equal dtypes may be different objects, as an unpickled array's is."""
    codes: Value = (dtype + _DTYPE_CODES).load(np.int32) & _THREE_CHARACTERS
    return codes


def _is_null(pointer: Pointer) -> Value:
    return pointer.function.emit(f"icmp eq {pointer}, null", bool)


class _EntryBuilder(Function):
    """PyObject *run(PyObject *control_block, PyObject *const *arguments, Py_ssize_t argument_count)"""

    def __init__(self) -> None:
        super().__init__(SYMBOL, ["ptr", "ptr", "int64"], returns="ptr")
        block, self._arguments, self._argument_count = self.parameters
        self._control = (block + _ArrayField.DATA).load_pointer()
        self._refusal = self.label()
        self._input_count = self._control_number(Control.INPUT_COUNT)
        self._output_count = self._control_number(Control.OUTPUT_COUNT)
        self._ports = word(self._control, Control.PORTS)
        self._slots = self.stack((FIRST_CALLER_SLOT + self._input_count + self._output_count) * WORD_BYTES)
        word(self._slots, CONSTANTS_SLOT).store(self._control_pointer(Control.CONSTANTS))
        word(self._slots, ARENA_SLOT).store(self._control_pointer(Control.ARENA))
        self._poll_arguments = self.stack(2 * WORD_BYTES)
        self._unpolled_cycles = self.stack(WORD_BYTES)
        self._unpolled_cycles.store(self.constant(0, np.int64))
        self._status = new_status(self)
        word(self._slots, STATUS_SLOT).store(self._status)

    def _control_number(self, field: Control) -> Value:
        return word(self._control, field).load(np.int64)

    def _control_pointer(self, field: Control) -> Pointer:
        return word(self._control, field).load_pointer()

    def _call_python(self, name: str | Pointer, *arguments: Value | Pointer | str) -> Pointer:
        """Call a function of CPython's or NumPy's that returns a pointer."""
        return self.pointer(self.invocation(name, "ptr", *arguments))

    def _refuse_if(self, condition: Any) -> None:
        with self.when(condition):
            self.go(self._refusal)

    def _check_input(self, array: Pointer, port: Pointer) -> None:
        self._refuse_if((array + _ArrayField.TYPE).load(np.int64) != self._control_number(Control.NDARRAY))
        rank = (array + _ArrayField.RANK).load(np.int32).astype(np.int64)
        dtype = (array + _ArrayField.DTYPE).load_pointer()
        other_dtype = _dtype_codes(dtype) != _dtype_codes(word(port, PortField.DTYPE).load_pointer())
        other_rank = rank != word(port, PortField.RANK).load(np.int64)
        self._refuse_if(other_dtype | other_rank)
        flags = (array + _ArrayField.FLAGS).load(np.int32)
        self._refuse_if(flags & _C_CONTIGUOUS == 0)
        with self.when(rank > 0), self.loop(0, rank * WORD_BYTES, WORD_BYTES) as axis:
            shape = (array + _ArrayField.SHAPE).load_pointer()
            wanted = word(port, PortField.SHAPE).load_pointer()
            self._refuse_if((shape + axis.index).load(np.int64) != (wanted + axis.index).load(np.int64))

    def take_inputs(self) -> None:
        """Check the arguments, and put their data in the slots."""
        self._refuse_if(self._argument_count != self._input_count + self._control_number(Control.HAS_LOOPS))
        with self.when(self._input_count > 0), self.loop(0, self._input_count) as each:
            array = word(self._arguments, each.index).load_pointer()
            port = self._ports + each.index * (len(PortField) * WORD_BYTES)
            self._check_input(array, port)
            slot = word(word(self._slots, FIRST_CALLER_SLOT), each.index)
            slot.store((array + _ArrayField.DATA).load_pointer())

    def _new_array(self, port: Pointer) -> Pointer:
        dtype = word(port, PortField.DTYPE).load_pointer()
        rank = word(port, PortField.RANK).load(np.int64).astype(np.int32)
        shape = word(port, PortField.SHAPE).load_pointer()
        self.perform("Py_IncRef", dtype)  # the array takes this reference
        new_array = self._control_pointer(Control.NEW_ARRAY)
        own_memory_in_c_order = ("ptr null", "ptr null", "i32 0", "ptr null")
        array_type = self._control_pointer(Control.NDARRAY)
        return self._call_python(new_array, array_type, dtype, rank, shape, *own_memory_in_c_order)

    def make_outputs(self) -> Pointer:
        """A new list of new arrays, whose data is put in the slots. Returning null passes on a MemoryError."""
        outputs = self._call_python("PyList_New", self._output_count)
        with self.when(_is_null(outputs)):
            self.leave(outputs)
        with self.loop(0, self._output_count) as each:
            array = self._new_array(word(self._ports, len(PortField) * (self._input_count + each.index)))
            with self.when(_is_null(array)):
                self.perform("Py_DecRef", outputs)
                self.leave(array)
            self.call("PyList_SetItem", np.int32, 0, outputs, each.index, array)
            slot = word(word(self._slots, FIRST_CALLER_SLOT), self._input_count + each.index)
            slot.store((array + _ArrayField.DATA).load_pointer())
        return outputs

    def lock_arena(self, outputs: Pointer) -> None:
        """If it is in use, drop the outputs and pass the call on."""
        lock = word(self._control, Control.ARENA_IS_BUSY)
        was_busy = self.emit(f"atomicrmw xchg {lock}, i64 1 acquire", np.int64)
        with self.when(was_busy != 0):
            self.perform("Py_DecRef", outputs)
            when_busy = self._control_pointer(Control.WHEN_BUSY)
            arguments = (self._arguments, self._argument_count, "ptr null")
            self.leave(self._call_python("PyObject_Vectorcall", when_busy, *arguments))

    def _poll(self, thread_state: Pointer, branch: Pointer, cycles: Value) -> None:
        """Now and then, take the GIL and call Python, which handles signals. An exception there ends the run."""
        total = self._unpolled_cycles.load(np.int64) + cycles
        self._unpolled_cycles.store(total)
        with self.when(total >= CYCLES_BETWEEN_POLLS):
            self._unpolled_cycles.store(self.constant(0, np.int64))
            self.perform("PyEval_RestoreThread", thread_state)
            context = word(self._arguments, self._input_count).load_pointer()
            poll = self._control_pointer(Control.POLL)
            address = self._call_python("PyLong_FromVoidPtr", branch)
            with self.when(~_is_null(address)):
                word(self._poll_arguments, 0).store(context)
                word(self._poll_arguments, 1).store(address)
                result = self._call_python("PyObject_Vectorcall", poll, self._poll_arguments, "i64 2", "ptr null")
                self.perform("Py_DecRef", result)
                self.perform("Py_DecRef", address)
            with self.when(~_is_null(self._call_python("PyErr_Occurred"))):
                report_failure(self._status, branch, 0, ())
            self._call_python("PyEval_SaveThread")

    def run_and_unlock(self, target: Target) -> None:
        thread_state = self._call_python("PyEval_SaveThread")  # releases the GIL
        first = self._control_number(Control.FIRST_STEP)
        end = self._control_number(Control.STEPS_END)
        threads = self._control_pointer(Control.THREADS).load(np.int64)
        job = Job(first, end, self._slots, self._control_number(Control.PARTS))
        run_steps(target, job, self._control_pointer(Control.POOL), threads, partial(self._poll, thread_state))
        store_release(word(self._control, Control.ARENA_IS_BUSY), 0)
        self.perform("PyEval_RestoreThread", thread_state)

    def raise_if_failed(self, outputs: Pointer) -> None:
        with self.when(has_failed(self._status)):
            self.perform("Py_DecRef", outputs)
            with self.when(~_is_null(self._call_python("PyErr_Occurred"))):
                self.leave("ptr null")
            record = self._call_python("PyBytes_FromStringAndSize", self._status, f"i64 {STATUS_BYTES}")
            with self.when(~_is_null(record)):
                self._call_python("PyObject_CallOneArg", self._control_pointer(Control.WHEN_FAILED), record)
                self.perform("Py_DecRef", record)
            self.leave("ptr null")

    def return_none_if_refused(self) -> None:
        self.mark(self._refusal)
        none = self._control_pointer(Control.NONE)
        self.perform("Py_IncRef", none)
        self.leave(none)


@cache
def entry_text(target: Target) -> str:
    f = _EntryBuilder()
    f.take_inputs()
    outputs = f.make_outputs()
    f.lock_arena(outputs)
    f.run_and_unlock(target)
    f.raise_if_failed(outputs)
    f.leave(outputs)
    f.return_none_if_refused()
    return f.text()
