import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from puna import Model, cluster
from puna.errors import InputError, PunaError
from puna.protocol import Listing
from puna.tools.batch import Job
from puna.tools.batch.journal import open_journal
from puna.tools.batch.lines import read_lines
from puna.tools.batch.output import Output
from tests.batch_files import journal_of, read_rows, replies, request, start_batch, write_requests
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

REQUESTS = [request(index) for index in range(6)]
VERSION_1 = Path(__file__).with_name("batch-version-1")


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    return Listing(
        str(write_tiny_model(tmp_path_factory.mktemp("batch") / "tiny.gguf")), loading={"threads": 1}
    )


def new_job(listing, folder):
    return Job(listing, write_requests(folder / "in.jsonl", REQUESTS), folder / "out.jsonl", parallel=3)


@pytest.fixture
def job(listing, tmp_path):
    return new_job(listing, tmp_path)


@pytest.fixture(scope="module")
def finished(listing, tmp_path_factory):
    (job := new_job(listing, tmp_path_factory.mktemp("finished"))).run()
    return job


@pytest.fixture(scope="module")
def stopped_folder(listing, tmp_path_factory):
    def stop(done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        new_job(listing, folder := tmp_path_factory.mktemp("stopped")).run(advance=stop)
    return folder


@pytest.fixture
def stopped(job, stopped_folder, tmp_path):
    """A job with four of its six answers."""
    shutil.copytree(stopped_folder, tmp_path, dirs_exist_ok=True)
    return job


def names(job):
    return sorted(path.name for path in job.target.parent.iterdir())


def test_rows_are_in_order_and_hold_what_the_model_says(finished):
    rows = read_rows(finished.target)
    assert [row["custom_id"] for row in rows] == [each["custom_id"] for each in REQUESTS]
    assert all(list(row) == ["id", "custom_id", "response", "error"] for row in rows)
    assert {(row["response"]["status_code"], row["error"]) for row in rows} == {(200, None)}
    with Model(finished.listing.source, threads=1) as model:
        text = model.generate("the thing 2", seed=2, max_tokens=6, ignore_eos=True).text
    assert rows[2]["response"]["body"]["choices"][0]["text"] == text
    assert names(finished) == ["in.jsonl", "out.jsonl"]


def test_the_command_gives_each_failure_a_row(job):
    unlimited = {"prompt": "the", "ignore_eos": True}
    write_requests(job.source, [request(0, body=unlimited), "text", request(2, body={"prompt": [9] * 600})])
    process = start_batch(job.listing.source, job.source, "-o", job.target, "-t", 1, "-np", 2, "-n", 3)
    told = process.communicate()[1]
    assert process.returncode == 0
    assert "1 succeeded, 2 failed" in told
    assert "line 2: each line must be one JSON object" in told
    good, bad, long = read_rows(job.target)
    assert good["response"]["body"]["usage"]["completion_tokens"] == 3
    assert (bad["custom_id"], bad["response"], bad["error"]["line"]) == (None, None, 2)
    assert (long["response"]["status_code"], long["error"]["line"]) == (400, 3)
    assert "600" in long["error"]["message"]


def test_a_file_may_mix_routes(job):
    bodies = {"/v1/responses": {"input": "the", "max_output_tokens": 16}, "/v1/embeddings": {"input": "the"}}
    write_requests(job.source, [{"custom_id": url, "url": url, "body": body} for url, body in bodies.items()])
    job.run()
    response, embeddings = (row["response"]["body"] for row in read_rows(job.target))
    assert (response["object"], embeddings["data"][0]["object"]) == ("response", "embedding")


def test_a_finished_job_is_left_as_it_is(finished):
    before = finished.target.read_bytes()
    tally = finished.run()
    assert (tally.rows, tally.answered_now, finished.target.read_bytes()) == (6, 0, before)


@pytest.mark.parametrize(
    ("damage", "answered_now"),
    [
        (lambda data: data, 2),
        (lambda data: data[:-1], 3),
        (lambda data: data[:-40], 3),
        (lambda data: data[:-40] + bytes(39) + b"\n", 3),
    ],
    ids=["whole", "no newline", "torn", "zeroed"],
)
def test_a_stopped_job_goes_on(stopped, finished, damage, answered_now):
    assert not stopped.target.exists()
    journal = journal_of(stopped.target)
    kept = [json.loads(line)["body"] for line in journal.read_bytes().splitlines()[1:4]]
    journal.write_bytes(damage(journal.read_bytes()))
    faster = replace(stopped.listing, loading={"threads": 1, "batch_size": 8}, defaults={"top_k": 40})
    assert replace(stopped, listing=faster, parallel=1).run().answered_now == answered_now
    assert replies(stopped.target) == replies(finished.target)
    bodies = [row["response"]["body"] for row in read_rows(stopped.target)]
    assert all(body in bodies for body in kept)
    assert names(stopped) == ["in.jsonl", "out.jsonl"]


def test_an_edited_line_never_gets_its_old_answer(stopped, finished):
    write_requests(stopped.source, [request(0, tokens=2), request(9), *REQUESTS[:0:-1]])
    stopped.run()
    assert read_rows(stopped.target)[0]["response"]["body"]["usage"]["completion_tokens"] == 2
    assert replies(stopped.target)[2:] == replies(finished.target)[:0:-1]


def test_an_edit_during_the_job_is_noticed(stopped):
    with pytest.raises(InputError, match="line 1 of the input changed"):
        stopped.run(advance=lambda done, _: done == 6 and write_requests(stopped.source, [request(7)]))
    assert not stopped.target.exists()


def test_other_settings_are_refused(stopped, tmp_path):
    metadata, tensors = tiny_model()
    write_gguf(tmp_path / "template.gguf", metadata | {"tokenizer.chat_template": "{{ 1 }}"}, tensors)
    before = journal_of(stopped.target).read_bytes()
    for name, change in [
        ("model", {"source": str(write_tiny_model(tmp_path / "weights.gguf", seed=1))}),
        ("model", {"source": str(tmp_path / "template.gguf")}),
        ("temperature", {"defaults": {"temperature": 0}}),
        ("cache_type_k", {"loading": {"cache_type_k": "q8_0"}}),
    ]:
        with pytest.raises(InputError, match=f"another {name};"):
            replace(stopped, listing=replace(stopped.listing, **change)).run()
    assert journal_of(stopped.target).read_bytes() == before


def test_a_job_that_never_began_binds_no_settings(job):
    with pytest.raises(InputError, match="cache_size"):
        replace(job, listing=replace(job.listing, loading={"context": 256, "cache_size": 64})).run()
    job.target.touch()
    assert job.run().answered_now == 6


def test_other_files_are_never_overwritten(job, finished, tmp_path):
    (tmp_path / "link").symlink_to(job.source)
    for target in (job.source, tmp_path / "link"):
        with pytest.raises(InputError, match="overwrite the input"):
            replace(job, target=target).run()
    first_row = finished.target.read_bytes().splitlines(keepends=True)[0]
    for content in (b"my notes", b"\xff", b"[]\n", first_row):
        job.target.write_bytes(content)
        with pytest.raises(InputError, match="not this job's result"):
            job.run()
        assert job.target.read_bytes() == content
    assert names(job) == ["in.jsonl", "link", "out.jsonl"]


def test_a_file_that_appears_meanwhile_is_kept(stopped):
    with pytest.raises(InputError, match="something else has written"):
        stopped.run(advance=lambda *_: stopped.target.write_text("mine"))
    assert stopped.target.read_text() == "mine"
    stopped.target.unlink()
    assert stopped.run().answered_now == 0


def test_one_output_has_one_writer(job, tmp_path):
    (tmp_path / "link").symlink_to(job.target)
    with Output(tmp_path / "link").claimed(), pytest.raises(InputError, match="another process"):
        job.run()


@pytest.mark.parametrize(
    ("content", "words"),
    [("my diary\n", "not a batch job's"), ('{"format": "puna batch journal", "version": 2}\n', "version 2")],
)
def test_a_strange_journal_is_left_alone(stopped, content, words):
    journal_of(stopped.target).write_text(content)
    with pytest.raises(InputError, match=words):
        stopped.run()
    assert journal_of(stopped.target).read_text() == content


def test_paths_that_cannot_work_are_named(job, tmp_path):
    (tmp_path / "blank").write_text("\n")
    for change, words in [
        ({"source": tmp_path / "blank"}, "no requests"),
        ({"source": tmp_path}, "not a regular file"),
        ({"target": tmp_path}, "not a regular file"),
        ({"target": tmp_path / "absent" / "out"}, "folder does not exist"),
    ]:
        with pytest.raises(InputError, match=words):
            replace(job, **change).run()


def test_a_journal_of_version_1_opens(tmp_path):
    path = Path(shutil.copy(VERSION_1 / "journal", tmp_path))
    settings = read_rows(path)[0]["settings"]
    first, second = read_lines(VERSION_1 / "in.jsonl", json.dumps(settings))
    with open_journal(path, settings) as journal:
        assert journal[first.id].body["usage"]["completion_tokens"] == 2
        assert second.id not in journal


def test_without_ray_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    with pytest.raises(PunaError, match="its extra, ray"):
        cluster.Cluster(2)


@pytest.mark.parametrize(
    ("cpus", "workers", "threads"), [([8], 2, 4), ([8, 8], 3, 4), ([0, 16, 4], 2, 8), ([0], 2, 1)]
)
def test_workers_share_the_cpus(cpus, workers, threads):
    assert cluster.share_of(cpus, workers, None) == threads
