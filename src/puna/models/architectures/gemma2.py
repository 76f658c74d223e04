"""Gemma 2: every other layer has a window, and scores and logits are capped."""

from puna.models.gemma import attention_scale, feed_forward, has_window
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    # The earliest files have none of these three keys.
    window = source.count("attention.sliding_window", 4096)
    score_cap, logit_cap = _cap(source, "attn", 50.0), _cap(source, "final", 30.0)
    x = stack.embedding() * stack.width**0.5
    for layer in stack.layers():
        slides = has_window(layer, period=2)
        attended = layer.self_attention(
            layer.rms_norm("attn_norm", x),
            layer.rope(halves=True, for_window=slides and source.has_key("rope.freq_base_swa")),
            scale=attention_scale(layer, is_27b=stack.depth == 46),
            window=window if slides else 0,
            softcap=score_cap,
        )
        x += layer.rms_norm("post_attention_norm", attended)
        x += layer.rms_norm("post_ffw_norm", feed_forward(layer, x))
    return stack.results(stack.rms_norm("output_norm", x), softcap=logit_cap)


def _cap(source: Source, kind: str, default: float) -> float:
    """A file says that it has none with a huge one, which would only cost precision."""
    cap = source.positive(f"{kind}_logit_softcapping", default)
    return cap if cap < 1e5 else 0.0
