"""ChatML in which a reply is `message:` and a text, or `functions.NAME:` and arguments."""

from typing import Any

from puna.chat.origin import joined
from puna.llama_cpp._chat.exchange import Exchange, with_tool_calls
from puna.llama_cpp._chat.handlers import Jinja2ChatFormatter
from puna.llama_cpp._llama.refusals import refusals
from puna.llama_cpp.llama_grammar import LlamaGrammar

_END = "<|im_end|>"
_FORMATTER = Jinja2ChatFormatter(
    """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ "message:\\n" if tools and message.role == "assistant" and message.content }}{{ message.content }}
{%- for call in message.tool_calls or [] %}
{{ "\\n" if message.content or not loop.first }}functions.{{ call.function.name }}:
{{ call.function.arguments if call.function.arguments is string else call.function.arguments | tojson }}
{%- endfor %}
{% if tools and loop.first %}
{{ "\\n\\n" if message.content }}These functions are available:
{% for tool in tools %}

functions.{{ tool.function.name }}:{{ " " ~ tool.function.description if tool.function.description }}
{{ tool.function.get("parameters", {}) | tojson }}
{% endfor %}

To call functions, write for each one:
functions.NAME:
{"parameter": "value"}

To answer without them, write:
message:
Your answer
{%- endif %}
<|im_end|>
{% endfor %}
<|im_start|>assistant
{{ "" }}""",
    eos_token=_END,
    bos_token="",
)


@refusals()
def chatml_function_calling(llama: Any, messages: Any, **kwargs: Any) -> Any:
    exchange, messages = Exchange(llama, kwargs), with_tool_calls(messages)
    options, tools = exchange.options, exchange.options.tools if exchange.schemas else None
    if tools and messages[0]["role"] != "system":
        messages = [{"role": "system"}, *messages]
    prompt = _FORMATTER(messages=messages, tools=tools).prompt
    calls = options.must_call or (tools is not None and _wants_to_call(exchange, prompt))
    if options.named_tool:
        prompt = joined([prompt, f"functions.{options.named_tool}:\n"])
    elif tools and not calls:
        prompt = joined([prompt, "message:\n"])
    return exchange.answer(exchange.turn(exchange.tokens(prompt), calls=calls), _END)


def _wants_to_call(exchange: Exchange, prompt: str) -> bool:
    either = LlamaGrammar.from_string('root ::= "message:" | "functions."', verbose=False)
    bias: Any = exchange.options.logit_bias
    start = exchange.llama.create_completion(
        exchange.tokens(prompt), temperature=0, seed=0, grammar=either, logit_bias=bias
    )
    return isinstance(start, dict) and "functions" in start["choices"][0]["text"]
