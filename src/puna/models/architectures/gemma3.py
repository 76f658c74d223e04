"""Gemma 3: five layers in six have a window, with a RoPE of their own."""

from puna.models.gemma import attention_scale, feed_forward, has_window
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    window = source.count("attention.sliding_window", 0, least=0)
    source.has_key("rope.freq_base_swa")  # It is written even where no layer has a window.
    x = stack.embedding() * stack.width**0.5
    for layer in stack.layers():
        slides = has_window(layer, period=6) and window > 0
        attended = layer.self_attention(
            layer.rms_norm("attn_norm", x),
            layer.rope(halves=True, for_window=slides),
            head_norms=True,
            scale=attention_scale(layer, is_27b=stack.depth == 62),
            window=window if slides else 0,
        )
        x += layer.rms_norm("post_attention_norm", attended)
        x += layer.rms_norm("post_ffw_norm", feed_forward(layer, x))
    return stack.results(stack.rms_norm("output_norm", x), softcap=source.optional("final_logit_softcapping"))
