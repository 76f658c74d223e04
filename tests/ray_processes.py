"""The processes of the Ray that a command started. Tests look at no others."""

from contextlib import contextmanager, suppress
from ipaddress import ip_address

import psutil


def titled(process, words):
    """Ray puts an actor's name in its process's title."""
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(child.cmdline())
            found += [child] * (title.startswith("ray::") and words in title)
    return found


def assert_private(process):
    """Gives the processes, so that a test can see them end."""
    family, hosts = psutil.Process(process.pid).children(recursive=True), set()
    for child in family:
        with suppress(psutil.NoSuchProcess):
            assert not any(word.endswith("dashboard/dashboard.py") for word in child.cmdline())
            hosts |= {end.ip for each in child.net_connections() for end in (each.laddr, each.raddr) if end}
    assert hosts
    assert all(ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts), hosts
    return family


def assert_ended(family):
    _, alive = psutil.wait_procs(family, timeout=60)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@contextmanager
def stopped_afterwards(process):
    with process:
        try:
            yield process
        finally:
            process.terminate()
