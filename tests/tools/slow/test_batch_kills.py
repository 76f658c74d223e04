"""A real process is killed, interrupted, or cannot write, and the same command finishes the job."""

import resource
import signal

from tests.batch_files import journal_of, read_rows, replies, start_batch, wait_for_answers


def test_signals_lose_and_repeat_nothing(arguments, undisturbed, tmp_path):
    output = tmp_path / "out.jsonl"
    for count, how, status in [(0, "KILL", -9), (10, "KILL", -9), (30, "INT", 130), (50, "TERM", -15)]:
        process = start_batch(*arguments, "-o", output)
        wait_for_answers(process, output, count)
        process.send_signal(signal.Signals[f"SIG{how}"])
        assert "Traceback" not in process.communicate()[1]
        assert (process.returncode, output.exists()) == (status, False)
    kept = read_rows(journal_of(output))[1:]
    assert len({each["id"] for each in kept}) == len(kept)
    assert f"this run answered {120 - len(kept)}\n" in start_batch(*arguments, "-o", output).communicate()[1]
    assert replies(output) == undisturbed


def test_a_second_process_is_turned_away(arguments, undisturbed, tmp_path):
    first = start_batch(*arguments, "-o", output := tmp_path / "out.jsonl")
    wait_for_answers(first, output, 1)
    first.send_signal(signal.SIGSTOP)
    told = start_batch(*arguments, "-o", output).communicate()[1]
    first.send_signal(signal.SIGCONT)
    first.communicate()
    assert "another process is writing" in told
    assert replies(output) == undisturbed


def test_a_failed_write_loses_nothing(arguments, undisturbed, tmp_path):
    def run(most_bytes):
        limit = most_bytes, resource.RLIM_INFINITY
        process = start_batch(
            *arguments, "-o", output, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        )
        return process.communicate()[1]

    output = tmp_path / "out.jsonl"
    assert "File too large" in run(20_000)
    assert journal_of(output).stat().st_size == 20_000
    assert not output.exists()
    assert "120 succeeded" in run(resource.RLIM_INFINITY)
    assert replies(output) == undisturbed
