import os
import signal
from contextlib import closing
from operator import call

from kernelsweep.core.errors import CompileError
from kernelsweep.engine.compile_pool import CompilePool


def test_crash_fails_one_call_and_the_rest_run_in_a_new_process():
    pid, crash = (os.getpid,), (signal.raise_signal, signal.SIGSEGV)
    with closing(CompilePool()) as pool:
        first, second, crashed, last = pool.submit_calls(call, [pid, pid, crash, pid])
        assert first.result() == second.result() != last.result()
        assert isinstance(crashed.exception(), CompileError)
