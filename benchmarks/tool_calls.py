"""How often a model makes the right call, greedily. Usage: python -m benchmarks.tool_calls MODEL.gguf"""

import json
import sys

import puna


def tool(name, description, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool("get_weather", "Get the current weather in a city", city="string"),
    tool("multiply", "Multiply two numbers", a="number", b="number"),
    tool("set_timer", "Start a timer", minutes="integer"),
]
# A question, the call that it needs, that call's result, and what the answer must then mention.
NEEDING_A_TOOL = [
    ("What is the weather like in Oslo?", "get_weather", {"city": "Oslo"}, '{"celsius": -7}', "7"),
    ("Is it raining in Lima right now?", "get_weather", {"city": "Lima"}, '{"sky": "sunny"}', "sunny"),
    ("What is 127 times 7?", "multiply", {"a": 127, "b": 7}, "889", "889"),
    ("Multiply 3.5 by 12.", "multiply", {"a": 3.5, "b": 12}, "42", "42"),
    ("Set a timer for 25 minutes.", "set_timer", {"minutes": 25}, "It will ring at 14:25", "14:25"),
    ("Remind me in 8 minutes, please.", "set_timer", {"minutes": 8}, "It will ring at 9:08", "9:08"),
]
NEEDING_NONE = {
    "Hello!": "Hello",
    "Who wrote Hamlet?": "Shakespeare",
    "What colour is grass?": "green",
    "What is the capital of France?": "Paris",
}


def main(path):
    with puna.Model(path) as model:

        def reply(question, *more, **options):
            messages = [{"role": "user", "content": question}, *more]
            return model.chat(messages, tools=TOOLS, temperature=0, max_tokens=60, **options)

        right = dict.fromkeys(["auto", "required", "answers from the result"], 0)
        for question, name, arguments, result, mention in NEEDING_A_TOOL:
            for choice in ("auto", "required"):
                calling = reply(question, tool_choice=choice)
                made = [(call.name, call.arguments) for call in calling.tool_calls]
                is_whole = calling.finish_reason != "length"
                right[choice] += is_whole and [(n, json.loads(a)) for n, a in made] == [(name, arguments)]
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": result} for call in calling.tool_calls
            ]
            answer = reply(question, calling.message, *results)
            right["answers from the result"] += mention in answer.text and not answer.tool_calls
        for label, count in right.items():
            print(f"{label}: {count} of {len(NEEDING_A_TOOL)}")
        direct = sum(mention in reply(question).text for question, mention in NEEDING_NONE.items())
        print(f"answers where no tool is needed: {direct} of {len(NEEDING_NONE)}")


if __name__ == "__main__":
    main(sys.argv[1])
