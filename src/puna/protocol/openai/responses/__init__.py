"""`/v1/responses`"""

from puna.protocol.call import Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Answer, Endpoint
from puna.protocol.openai.responses.reply import ResponseWriter
from puna.protocol.openai.responses.request import ResponseRequest


def respond(request: ResponseRequest, served: Served, call: Call) -> Answer:
    replies = call.generate(served, [request.messages()], request.chat_options(served.defaults))
    writer = ResponseWriter(request, served, replies)
    return writer.events() if request.stream else writer.whole()


ENDPOINT = Endpoint(ResponseRequest, respond)
