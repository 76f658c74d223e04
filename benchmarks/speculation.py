"""What guessing ahead gains or costs: `python -m benchmarks.speculation [MODEL]`.

The settings take turns on each prompt. A ratio is of decoding speeds, and the replies must be equal.
"""

import sys
from statistics import median

import puna
from benchmarks.files import model_file

CODE = """def summarize(rows, limit=10):
    totals = {}
    for row in rows:
        name, amount = row["customer"], float(row["amount"])
        if amount <= 0:
            continue
        totals[name] = totals.get(name, 0.0) + amount
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    lines = []
    for position, (name, amount) in enumerate(ranked[:limit], start=1):
        lines.append(f"{position}. {name}: {amount:.2f}")
    return lines
"""
PROSE = (
    "The harbour was quiet when the ferry arived, an hour late because of the fog. Most of the passengers "
    "went straight to the station, but a few stoped at the market to buy bread and smoked fish. By noon the "
    "wind had cleared the sky, and the fishing boats that had waited all morning finaly put out to sea. The "
    "keeper of the lighthouse wrote the time in his log, as he had done every day for thirty years, and then "
    "climbed down to mend the gate that the last storm had torn from its hinges."
)
TASKS = {
    "Rename a variable": f"Rewrite this function with `totals` renamed to `sums`.\n\n```python\n{CODE}```",
    "Correct spelling": f"Repeat this text with its spelling mistakes corrected.\n\n{PROSE}",
    "Write a story": "Write a short story about a journey across a desert.",
}
SETTINGS = {"plain": {"draft_max": 0}, "lookup": {}, "draft": {"lookup": False}}
ROUNDS, REPLY_TOKENS = 5, 128


def main(name="SmolLM2-1.7B"):
    path, draft = model_file(name, "Q4_K_M"), model_file("SmolLM2-135M", "Q8_0")
    alone = puna.Model(path, context=1024)
    models = {"plain": alone, "lookup": alone}
    if name == "SmolLM2-1.7B":
        models["draft"] = puna.Model(path, context=1024, draft_model=draft)
    print(
        "| Task | Plain, tokens/s | "
        + " | ".join(f"{each}: ratio, right guesses" for each in list(models)[1:])
        + " |"
    )
    for task, text in TASKS.items():
        usages = {setting: [] for setting in models}
        for seed in range(ROUNDS):
            options = {"seed": seed, "max_tokens": REPLY_TOKENS, "temperature": 0.8 if "story" in task else 0}
            replies = {
                setting: model.chat([{"role": "user", "content": text}], **options, **SETTINGS[setting])
                for setting, model in models.items()
            }
            for setting, reply in replies.items():
                assert reply.tokens == replies["plain"].tokens
                usages[setting].append(reply.usage)
        plain = usages.pop("plain")
        speed = median((each.generated_tokens - 1) / each.generation_seconds for each in plain)
        print(
            f"| {task} | {speed:.1f} | " + " | ".join(cell(plain, each) for each in usages.values()) + " |",
            flush=True,
        )


def cell(plain, usages):
    ratios = sorted(a.generation_seconds / b.generation_seconds for a, b in zip(plain, usages, strict=True))
    right, made = (
        sum(getattr(each, count) for each in usages) for count in ("accepted_tokens", "drafted_tokens")
    )
    return f"**{median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f}), {right} of {made}"


if __name__ == "__main__":
    main(*sys.argv[1:])
