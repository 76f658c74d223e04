"""A reply's way from its thread to the event loop."""

import asyncio
from types import SimpleNamespace

from puna.protocol import Call, Catalog
from puna.protocol.llama.text import TokenizeRequest
from puna.server.exchange import Exchange


def test_work_may_outlast_the_event_loop(caplog):
    async def exchange():
        served = SimpleNamespace(prompts=SimpleNamespace(encode=list))
        return Exchange("/tokenize", TokenizeRequest(content=[1]), served, Call(Catalog([])), None, list)

    asyncio.run(exchange())._work()
    assert not caplog.records
