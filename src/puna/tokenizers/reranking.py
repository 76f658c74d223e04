"""The question that a reranker built on a chat model is asked."""

import re

from puna.tokenizers.tokenizer import Tokenizer


def rerank_prompt(tokenizer: Tokenizer, template: str, query: str, document: str) -> list[int]:
    """Only the template makes control tokens."""
    values, text, given = {"{query}": query, "{document}": document}, "", list[range]()
    for part in re.split(r"(\{query\}|\{document\})", template):
        start, text = len(text), text + values.get(part, part)
        if part in values:
            given.append(range(start, len(text)))

    def is_the_templates(start: int, end: int) -> bool:
        return all(end <= span.start or span.stop <= start for span in given)

    return tokenizer.encode_mixed(text, is_the_templates, add_bos=False)
