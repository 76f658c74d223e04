"""`puna batch --workers` on a real local Ray."""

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
