"""DeepSeek: a section of calls, whose arguments V3 and R1 put in a code block."""

from puna.chat.dialects.dialect import Dialect

DEEPSEEK_R1 = Dialect(
    triggers=("<｜tool▁calls▁begin｜>",),
    heads=("<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n",),
    tails=("\n```<｜tool▁call▁end｜>",),
    separator="\n",
    closing="<｜tool▁calls▁end｜>",
)

DEEPSEEK_V3_1 = Dialect(
    triggers=("<｜tool▁calls▁begin｜>",),
    heads=("<｜tool▁call▁begin｜>$name<｜tool▁sep｜>",),
    tails=("<｜tool▁call▁end｜>",),
    separator="",
    closing="<｜tool▁calls▁end｜>",
)
