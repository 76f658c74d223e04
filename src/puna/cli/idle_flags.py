"""Flags of llama-server that change no reply. `puna serve` takes them, so that old command lines start it."""

from collections.abc import Container
from typing import Any

from puna.cli.flags import CommandWithHeadings
from puna.cli.messages import say

# A name that ends in = takes a value. The notice is for a user who may expect an effect.
_NOTICES = {
    """--jinja --metrics --embedding --embeddings --rerank --reranking -cb --cont-batching -fa --flash-attn
    -ub= --ubatch-size= -kvu --kv-unified --cache-prompt --cache-reuse= -cram= --cache-ram=
    -dt= --defrag-thold= --warmup --no-warmup --no-perf --no-slots --no-mmproj --threads-http=
    --draft-min= --log-disable --log-prefix --log-timestamps""": None,
    """-ngl= --gpu-layers= --n-gpu-layers= -ngld= --gpu-layers-draft= -dev= --device= -sm= --split-mode=
    -ts= --tensor-split= -mg= --main-gpu= -ot= --override-tensor= -cmoe --cpu-moe -ncmoe= --n-cpu-moe=
    -nkvo --no-kv-offload -fit --fit""": "Puna runs on the CPU",
    "-tb= --threads-batch= --numa= --prio= --poll=": "Puna's threads are set by --threads alone",
    "--slots --slot-save-path= -sps= --slot-prompt-similarity=": "requests share one cache, with no slots",
    "-to= --timeout=": "Puna waits for as long as the client does",
}  # fmt: skip
_FLAGS = {
    name.rstrip("="): (name.endswith("="), notice)
    for names, notice in _NOTICES.items()
    for name in names.split()
}
_SWITCHED = ("-fa", "--flash-attn", "-fit", "--fit")  # These may be followed by one of `_POSITIONS`.
_POSITIONS = ("on", "off", "auto", "1", "0", "true", "false")


class CommandWithIdleFlags(CommandWithHeadings):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_values = [each for each in self.params if not getattr(each, "is_flag", True)]
        return super().parse_args(
            ctx, without_idle(args, {name for each in with_values for name in each.opts})
        )


def without_idle(arguments: list[str], with_values: Container[str]) -> list[str]:
    """What follows one of the command's own flags `with_values` stays, whatever it looks like."""
    kept, rest = [], list(arguments)
    while rest and rest[0] != "--":
        flag, equals, _ = (argument := rest.pop(0)).partition("=")
        if flag not in _FLAGS:
            kept += [argument, rest.pop(0)] if argument in with_values and rest else [argument]
            continue
        takes_value, notice = _FLAGS[flag]
        if rest and not equals and (takes_value or (flag in _SWITCHED and rest[0] in _POSITIONS)):
            del rest[0]
        if notice:
            say(f"note: {flag} has no effect, since {notice}")
    return kept + rest
