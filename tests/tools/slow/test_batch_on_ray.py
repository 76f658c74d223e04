"""`puna batch --workers` on a real local Ray."""

import time

import pytest

from puna.cluster import Cluster
from puna.protocol import Listing
from puna.tools.batch import Job, on_ray
from tests.batch_files import journal_of, read_rows, replies, start_batch, wait_for_answers
from tests.ray_processes import assert_ended, assert_private, stopped_afterwards, titled


def test_a_killed_worker_changes_nothing(arguments, undisturbed, tmp_path):
    output = tmp_path / "out.jsonl"
    with stopped_afterwards(start_batch(*arguments, "-o", output, "--workers", 2)) as process:
        wait_for_answers(process, output, 20)
        victim, _ = titled(process, "BatchWorker")
        victim.kill()
        assert journal_of(output).read_bytes().count(b"\n") < 100
        family = assert_private(process)
        told = process.communicate()[1]
    assert process.returncode == 0
    assert "120 succeeded, 1 failed; this run answered 120\n" in told
    assert replies(output) == undisturbed
    assert_ended(family)


def test_a_killed_driver_leaves_no_worker_and_goes_on_in_rounds(
    arguments, undisturbed, tmp_path, monkeypatch
):
    output = tmp_path / "out.jsonl"
    with stopped_afterwards(start_batch(*arguments, "-o", output, "--workers", 2)) as process:
        wait_for_answers(process, output, 40)
        workers = titled(process, "BatchWorker")
        process.kill()
    assert len(workers) == 2
    assert_ended(workers)
    left = 120 - len(read_rows(journal_of(output))[1:])
    monkeypatch.setattr(on_ray, "ROUND_REQUESTS", left // 2 + 1)
    job = Job(Listing(str(arguments[0]), loading={"threads": 1}), arguments[1], output, 4, Cluster(1))
    assert job.run().answered_now == left
    assert replies(output) == undisturbed


def test_a_running_cluster_is_joined_and_tells_of_a_failure(arguments, undisturbed, tmp_path):
    output = tmp_path / "out.jsonl"
    with Cluster(2).connected(1):  # Commands inherit its token, and its keeping to loopback.
        import ray

        flags = "-o", output, "--workers", 2, "--ray-address", ray.get_runtime_context().gcs_address
        told = start_batch(*arguments, *flags, "-c", 256, "--cache-size", 64).communicate()[1]
        assert "error: a worker cannot load the model: cache_size is 64" in told
        told = start_batch(*arguments, *flags).communicate()[1]
        assert "120 succeeded" in told
    assert replies(output) == undisturbed


def test_a_failure_leaves_ray_up_for_a_slow_reader(arguments, tmp_path, monkeypatch):
    """Had the reader called Ray afterwards, the process would have ended with no word of the failure."""
    found_ray = []

    def read_slowly(blocks):
        import ray

        found_ray.append(None)
        time.sleep(4)
        found_ray[-1] = ray.is_initialized()
        return 0, 0, 0

    def fail_during_a_read(done, total):
        monkeypatch.setattr("ray.data._internal.block_batching.util._calculate_ref_hits", read_slowly)
        time.sleep(0.5)
        if None in found_ray:
            raise OSError("the disk is full")

    listing = Listing(str(arguments[0]), loading={"threads": 1})
    with pytest.raises(OSError, match="the disk is full"):
        Job(listing, arguments[1], tmp_path / "out.jsonl", 4, Cluster(1)).run(advance=fail_during_a_read)
    assert set(found_ray) == {True}


def test_a_late_call_starts_no_other_ray(monkeypatch):
    with Cluster(1).connected(1):
        import ray

    monkeypatch.setattr(ray, "init", lambda: pytest.fail("Ray was started again"))
    with pytest.raises(ray.exceptions.RaySystemError, match="not been started"):
        ray.put(0)
