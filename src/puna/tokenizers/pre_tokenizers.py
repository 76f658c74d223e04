"""How each family of BPE vocabularies cuts text into words. A file names its own in `tokenizer.ggml.pre`."""

from dataclasses import dataclass

from puna.errors import UnsupportedError
from puna.formats.metadata import Metadata


@dataclass(frozen=True)
class PreTokenizer:
    # Each pattern cuts the words that the one before it left, at both ends of every match.
    patterns: tuple[str, ...]
    # A word that is itself a token stays whole, even if no merges lead to it.
    ignore_merges: bool = False
    # What holds when the file does not say.
    needs_bos: bool = False
    # As in tiktoken, a token's id is also its rank, so the file need not list merges.
    ranks_by_id: bool = False
    # If not, tokens are made of characters, with `▁` for a space.
    byte_level: bool = True


DIGIT = r"\p{N}"
THREE_DIGITS = r"\p{N}{1,3}"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEADER = r"[^\r\n\p{L}\p{N}]?"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED_WORD = rf"(?:{LEADER}{UPPER}*{LOWER}+|{LEADER}{UPPER}+{LOWER}*)"
# The same without Han. Each class lists what it leaves out, since a class cannot subtract.
KIMI_UPPER = r"[^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}]"
KIMI_LOWER = r"[^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}]"
KIMI_WORD = CASED_WORD.replace(UPPER, KIMI_UPPER).replace(LOWER, KIMI_LOWER)

GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{SYMBOLS}|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTION}|{LEADER}\p{{L}}+|{THREE_DIGITS}|{SYMBOLS}[\r\n]*|{SPACES}"
QWEN2 = rf"{CONTRACTION}|{LEADER}\p{{L}}+|{DIGIT}|{SYMBOLS}[\r\n]*|{SPACES}"
QWEN35 = rf"{CONTRACTION}|{LEADER}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
SEED_CODER = rf"{CONTRACTION}|{LEADER}\p{{L}}+|{DIGIT}|{SYMBOLS}|{SPACES}"
TEKKEN = rf"{CASED_WORD}|{DIGIT}|{SYMBOLS}[\r\n/]*|{SPACES}"
GPT4O = rf"{CASED_WORD}{CONTRACTION}?|{THREE_DIGITS}|{SYMBOLS}[\r\n/]*|{SPACES}"
KIMI_K2 = rf"\p{{Han}}+|{KIMI_WORD}{CONTRACTION}?|{THREE_DIGITS}|{SYMBOLS}[\r\n]*|{SPACES}"
PHRASE = r"\p{L}[\p{L}\p{M}]*+(?: \p{L}[\p{L}\p{M}]*+)*+"
EXAONE_MOE = rf"{CONTRACTION}|{LEADER}{PHRASE}|{DIGIT}|{SYMBOLS}[\r\n/]?|{SPACES}"
LINES = r"[^\n]+|\n+"
BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"

# Escaped, because an editor that normalizes Unicode would move the ends of these ranges.
YOUTU_CJK = (
    r"[\uac00-\ud7a3\u3131-\u318e]+|[\u3105-\u312f]+|[\u4e00-\u9fa5\u3040-\u30ff]+"
    r"|[\u2014\u2018\u2019\u201c\u201d\u2026\u3001-\u303f\ufe30-\ufe4f\uff01\uff0c\uff1a\uff1b]+"
)
DEEPSEEK_CJK = r"[\u0800-\u9fa5\uac00-\ud7ff]+"
DEEPSEEK_LETTERS = (
    r"\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    r"\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481"
    r"\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf"
    r"\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d"
    r"\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4"
    r"\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107"
    r"\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
    r"\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    r"\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17"
    r"\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb"
    r"\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)
DEEPSEEK_PUNCTUATION = r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
# The publisher's `\s+$`, tried only once for each run of spaces so that it takes linear time.
TRAILING_SPACES = r"(?<!\s)\s++\Z"
DEEPSEEK_V3 = (
    THREE_DIGITS,
    r"[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
)

_FAMILIES = {
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}")),
    """gpt-2 phi-2 mpt olmo jais gigachat trillion exaone4 mellum a.x-4.0 granite-docling modern-bert
    roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code""": PreTokenizer((GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": PreTokenizer((DIGIT, GPT2)),
    "falcon": PreTokenizer((r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}")),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": PreTokenizer(
        (LLAMA3,), ignore_merges=True, needs_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer((LLAMA3,)),
    "glm4 glm5": PreTokenizer((LLAMA3,), ignore_merges=True),
    "minicpm5": PreTokenizer((THREE_DIGITS, LLAMA3), ignore_merges=True),
    """qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan kormo f2llmv2 solar-open grok-2 bailingmoe
    bailingmoe2 llada-moe domyn-edge""": PreTokenizer((QWEN2,)),
    "ufakzeka": PreTokenizer((QWEN2.removeprefix(f"{CONTRACTION}|"),)),
    "youtu": PreTokenizer((YOUTU_CJK, GPT4O.replace(THREE_DIGITS, DIGIT)), ignore_merges=True),
    "qwen35": PreTokenizer((QWEN35,)),
    "seed-coder": PreTokenizer((SEED_CODER,)),
    "laguna": PreTokenizer((LINES, QWEN2)),
    "exaone-moe": PreTokenizer((EXAONE_MOE,)),
    "tekken pixtral": PreTokenizer((TEKKEN,), ignore_merges=True, needs_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2": PreTokenizer((GPT4O,)),
    "granite-embed-multi-97m": PreTokenizer((GPT4O,), ignore_merges=True),
    "kimi-k2": PreTokenizer((KIMI_K2,), ranks_by_id=True),
    "bloom poro-chat gpt3-finnish": PreTokenizer((BLOOM,)),
    "viking": PreTokenizer((BLOOM, DIGIT)),
    "deepseek-llm": PreTokenizer(
        (r"[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, TRAILING_SPACES, DEEPSEEK_CJK, r"\p{N}+")
    ),
    "deepseek-coder": PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT)),
    "deepseek-v3 hunyuan-dense joyai-llm": PreTokenizer(DEEPSEEK_V3),
    "gemma4 granite-embed-multi-311m": PreTokenizer((LINES,), needs_bos=True, byte_level=False),
    "sarvam-moe": PreTokenizer((LINES,), byte_level=False),
}
PRE_TOKENIZERS = {name: family for names, family in _FAMILIES.items() for name in names.split()}


def find_pre_tokenizer(metadata: Metadata) -> PreTokenizer:
    is_gemma = metadata.text("tokenizer.ggml.model") == "gemma4"
    name = "gemma4" if is_gemma else metadata.text("tokenizer.ggml.pre", "") or "default"
    if name not in PRE_TOKENIZERS:
        raise UnsupportedError(f"the BPE pre-tokenizer {name!r} is not supported")
    return PRE_TOKENIZERS[name]
