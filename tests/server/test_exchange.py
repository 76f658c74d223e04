"""A reply's way from its thread to the event loop."""

import asyncio
from types import SimpleNamespace

from puna.protocol import Call, Catalog
from puna.protocol.llama.text import TokenizeRequest
from puna.server.exchange import Exchange
from puna.server.lane import Lane


def test_work_may_outlast_the_event_loop(caplog):
    async def exchange():
        served = SimpleNamespace(prompts=SimpleNamespace(encode=list))
        return Exchange("/tokenize", TokenizeRequest(content=[1]), served, Call(Catalog([])), None, list)

    asyncio.run(exchange())._work()
    assert not caplog.records


def test_nothing_follows_a_streams_error():
    class Interrupted(Exchange):
        """As if the thread got a word in after everything that the event loop says."""

        def _work(self):
            self._post(b"")

        def _post(self, part):
            super()._post(part)
            super()._post(b"data: more\n\n")

    async def cut_off():
        sent = asyncio.Queue()
        exchange = Interrupted("/v1/completions", None, None, Call(Catalog([])), Lane(1, 1), list)
        replying = asyncio.create_task(exchange({}, asyncio.Event().wait, sent.put))
        assert (await sent.get())["status"] == 200
        replying.cancel()
        await replying
        return b"".join(sent.get_nowait()["body"] for _ in range(sent.qsize()))

    assert b"shutting down" in asyncio.run(cut_off()).strip().splitlines()[-1]
