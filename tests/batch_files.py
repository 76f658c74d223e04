"""Batch files for tests, and what must be equal between two runs of one."""

import json
import subprocess
import sys
import time

PUNA = [sys.executable, "-m", "puna"]


def request(index, tokens=6, **changes):
    """Seeded, and by turns for chat and for completion."""
    body = {"model": "any", "seed": index, "max_tokens": tokens, "ignore_eos": True}
    if index % 2:
        url, body["messages"] = "/v1/chat/completions", [{"role": "user", "content": f"thing é {index}"}]
    else:
        url, body["prompt"] = "/v1/completions", f"the thing {index}"
    return {"custom_id": f"r{index}", "method": "POST", "url": url, "body": body} | changes


def write_requests(path, requests):
    lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in requests)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def replies(path):
    """Rows without the bodies' random ids, times and cache hits."""
    return [
        (row["custom_id"], row["error"], row["response"] and row["response"]["body"].get("choices"))
        for row in read_rows(path)
    ]


def journal_of(output):
    return output.with_name(f"{output.name}.unfinished") / "journal"


def start_batch(*arguments, **keywords):
    command = [*PUNA, "batch", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **keywords)


def wait_for_answers(process, output, count):
    journal = journal_of(output)
    while not (journal.exists() and journal.read_bytes().count(b"\n") > count):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
