import errno
import os

import pytest

from kernelsweep.core import directory_lock

pytestmark = pytest.mark.slow


def raise_no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.fixture(params=["flock", "no flock", "flock for each machine"])
def file_system(request, monkeypatch):
    monkeypatch.setattr(directory_lock, "HEARTBEAT_INTERVAL_S", 0.02)
    if request.param == "no flock":
        monkeypatch.setattr(directory_lock.fcntl, "flock", raise_no_locks)
    elif request.param != "flock":
        machines = map(str, range(100))
        monkeypatch.setattr(directory_lock.fcntl, "flock", lambda *_: None)
        monkeypatch.setattr(directory_lock.platform, "node", lambda: next(machines))


def test_directory_lock_is_exclusive(tmp_path, file_system):
    for _ in range(2):
        with directory_lock.lock_directory(tmp_path):
            for _ in range(2):
                with pytest.raises(BlockingIOError), directory_lock.lock_directory(tmp_path):
                    pass
    assert not list(tmp_path.glob("*.lease"))


@pytest.mark.parametrize("clock_s", [-3600, 0, 3600])
def test_stale_lease_expires_despite_clock_skew(tmp_path, file_system, monkeypatch, clock_s):
    monkeypatch.setattr(directory_lock, "LEASE_TIMEOUT_S", 0.1)
    (stale_lease := tmp_path / "other-machine.lease").touch()
    os.utime(stale_lease, (0, stale_lease.stat().st_mtime + clock_s))
    with directory_lock.lock_directory(tmp_path):
        assert not stale_lease.exists()
