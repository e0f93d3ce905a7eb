import numpy as np
import pytest

from kernelsweep.backends import compilation
from kernelsweep.backends.base import ValueArgument, open_runtime
from kernelsweep.core.launch import Launch

WAIT = "__global__ void wait(long cycles) { for (long end = clock64() + cycles; clock64() < end;); }"


@pytest.fixture
def runtime(device):
    if device.language != "cuda":
        pytest.skip("needs a CUDA device")
    return open_runtime(device)


@pytest.fixture
def bind_wait(runtime):
    """Return a function that binds a launch of `cycle_count` cycles. It keeps the program loaded."""
    binary = compilation.build_binary(WAIT, runtime.device, ["wait"])
    program = runtime.load_program(binary)

    def bind_launch(cycle_count):
        args = [ValueArgument.from_scalar(np.int64(cycle_count))]
        return runtime.bind_launch(program, binary.names["wait"], Launch((1,), (1,)), args)

    return bind_launch


def test_events_agree_with_cupti(runtime, bind_wait, monkeypatch):
    if runtime.timer != "cupti":
        pytest.skip("needs CUPTI as the independent clock")
    from kernelsweep.backends.cuda_events import EventClock

    def measure_duration():
        enqueue = bind_wait(10**6)
        return min(runtime.time_launches(lambda: [enqueue() for _ in range(9)]))

    expected_s = measure_duration()
    monkeypatch.setattr(runtime, "clock", EventClock())
    assert expected_s > 0
    assert measure_duration() == pytest.approx(expected_s, rel=0.2)


def test_interleaved_launches_get_their_own_durations(runtime, bind_wait):
    short, long = bind_wait(10**3), bind_wait(10**5)
    long()  # Untimed, and its record is still buffered.
    # 3,000 records fill several CUPTI buffers.
    durations = runtime.time_launches(lambda: [launch() for launch in (short, long) * 1500])
    assert np.mean(np.less(durations[::2], durations[1::2])) > 0.99
