from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from puna.llama_cpp import LlamaGrammar, LogitsProcessorList, MinTokensLogitsProcessor, StoppingCriteriaList
from puna.llama_cpp.llama_grammar import JSON_GBNF
from puna.llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from puna.llama_cpp.llama_tokenizer import BaseLlamaTokenizer
from tests.llama_cpp.llama.calls import BOS, EOS, choice, prompt_of, saying, text, write_endless_model
from tests.tiny_models import TOKENS


@pytest.mark.parametrize(
    ("said", "arguments", "wanted", "reason"),
    [
        ("你好 🦙", {}, "你好 🦙", "stop"),
        ("你好", {"max_tokens": 5}, "你", "length"),
        ("in the end", {"stop": "h"}, "in t", "stop"),
        ("red green blue", {"stop": ["blue sky", ""]}, "red green blue", "stop"),
        ("b", {"echo": True, "suffix": "c"}, "abc", "stop"),
    ],
)
def test_chunks_add_up_to_the_whole_reply(llama, said, arguments, wanted, reason):
    arguments = {"grammar": saying(said), "max_tokens": None, "seed": 1, **arguments}
    whole, chunks = llama("a", **arguments), list(llama("a", stream=True, **arguments))
    assert text(whole) == "".join(map(text, chunks)) == wanted
    assert [choice(each)["finish_reason"] for each in chunks] == [None] * (len(chunks) - 1) + [reason]
    assert choice(whole)["finish_reason"] == reason
    assert len({each["id"] for each in chunks}) == 1


def test_seeds(load):
    unseeded = [text(load()("a", temperature=2)) for _ in range(2)]
    assert unseeded[0] != unseeded[1]
    first, second = load(seed=7), load(seed=7)
    series = [text(first("a", temperature=2)) for _ in range(2)]
    assert series[0] != series[1]
    assert [text(second("a", temperature=2)) for _ in range(2)] == series
    assert text(first("a", temperature=2, seed=0)) == text(load()("a", temperature=2, seed=0))


@pytest.mark.parametrize("prompt", ["a", "<s>a", ""])
def test_a_prompt_has_one_bos(llama, prompt):
    tokens = prompt_of(llama, llama(prompt, max_tokens=1))
    assert (tokens[0], tokens.count(BOS)) == (BOS, 1)


def test_the_context_ends_a_reply_and_refuses_a_prompt(load):
    llama = load(n_ctx=256)
    full = llama([9] * 250, max_tokens=10**9)
    assert (full["usage"]["total_tokens"], choice(full)["finish_reason"]) == (256, "length")
    with pytest.raises(ValueError, match=r"Requested tokens \(300\) exceed context window of 256"):
        next(llama([9] * 300, stream=True))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prompt": [1, -1]}, "-1"),
        ({"prompt": [len(TOKENS)]}, str(len(TOKENS))),
        ({"prompt": None}, "None"),
        ({"logit_bias": {-1: 1}}, "logit_bias"),
        ({"grammar": 'root ::= "a"'}, "LlamaGrammar"),
        ({"logprobs": 1}, "logits_all"),
        ({"top_p": "high"}, "top_p"),
        ({"max_tokens": "all"}, "max_tokens"),
        ({"seed": "1"}, "seed"),
    ],
)
def test_bad_input_names_its_cause(llama, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        llama(**{"prompt": "a", **arguments})
    assert llama("a", max_tokens=2)["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("prompt", [[BOS, 270, 271, 272], [270, 271, 272]])
def test_echoed_logprobs_come_from_the_position_before(load, prompt):
    llama = load(logits_all=True)
    odds = choice(llama(prompt, max_tokens=3, echo=True, logprobs=2, seed=1))["logprobs"]
    tokens, rows = llama.eval_tokens, llama.logits_to_logprobs(llama.scores)
    wanted = [rows[at - 1, tokens[at]] for at in range(len(prompt) - 2, len(tokens))]
    assert odds["token_logprobs"][0] is odds["top_logprobs"][0] is None
    assert odds["token_logprobs"][1:-1] == pytest.approx(wanted, abs=1e-5)
    assert odds["text_offset"][:4] == [0, 1, 2, 3]


def test_streamed_logprobs_add_up(load):
    llama, arguments = (
        load(logits_all=True),
        {"logprobs": 2, "seed": 1, "grammar": saying("é ab"), "stop": "b"},
    )
    chunks = [choice(each)["logprobs"] for each in llama("a", stream=True, **arguments)]
    for name, values in choice(llama("a", **arguments))["logprobs"].items():
        assert [value for chunk in chunks[:-1] for value in chunk[name]] == values


def test_callbacks_get_arrays_of_all_the_tokens(llama):
    seen = []

    def only_k(tokens, logits):
        seen.append(tokens.tolist())
        return np.where(np.arange(len(logits)) == TOKENS.index("k"), 0, -np.inf)

    reply = llama(
        [BOS, 270],
        logits_processor=LogitsProcessorList([only_k]),
        logit_bias={"5": 1},  # The original then drops the processors.
        stopping_criteria=StoppingCriteriaList([lambda tokens, logits: tokens.shape == (4,)]),
    )
    assert (text(reply), choice(reply)["finish_reason"]) == ("kk", "stop")
    assert seen == [[BOS, 270], [BOS, 270, TOKENS.index("k")]]


def test_a_least_length_holds_the_end_back(llama):
    reply = llama("a", logit_bias={EOS: 100}, logits_processor=[MinTokensLogitsProcessor(3, EOS)])
    assert (reply["usage"]["completion_tokens"], choice(reply)["finish_reason"]) == (3, "stop")


def test_tail_free_sampling_is_honoured(llama):
    wide = {"temperature": 5, "top_p": 1, "min_p": 0, "seed": 1}
    assert text(llama("a", tfs_z=0.0, **wide)) == text(llama("a", temperature=0)) != text(llama("a", **wide))


def test_drafts_save_steps_and_change_nothing(load):
    plain = load()
    wanted, tokens = text(plain("a", temperature=0, max_tokens=20)), list(plain.eval_tokens)
    knowing = load(draft_model=lambda ids: np.array(tokens[len(ids) :][:8], np.intc))
    wild = load(draft_model=lambda ids: np.array([7, -1, 10**6]))
    for llama in (knowing, wild, load(draft_model=LlamaPromptLookupDecoding())):
        assert text(llama("a", temperature=0, max_tokens=20)) == wanted
    assert knowing.ctx.model.stats.steps <= 5


def test_a_suffix_is_infilled_if_the_model_can(load, tmp_path):
    roles = {"tokenizer.ggml.fim_pre_token_id": 0, "tokenizer.ggml.fim_suf_token_id": 3}
    file = write_endless_model(tmp_path / "m.gguf", roles | {"tokenizer.ggml.fim_mid_token_id": 4})
    for spm_infill, order in [(False, [BOS, 0, 3, 4]), (True, [BOS, 3, 0, 4])]:
        llama = load(file, spm_infill=spm_infill)
        reply = llama("a", "c", grammar=saying("b"))
        assert (text(reply), [token for token in prompt_of(llama, reply) if token < 5]) == ("b", order)


def test_a_programs_tokenizer_reads_and_writes(load):
    class Bytes(BaseLlamaTokenizer):
        def tokenize(self, text, add_bos=True, special=True):
            return [5 + byte for byte in text]

        def detokenize(self, tokens, prev_tokens=None, special=False):
            return bytes(token - 5 for token in tokens).decode(errors="replace").upper().encode()

    llama = load(tokenizer=Bytes())
    reply = llama("the", grammar=saying("éñ"))
    assert (text(reply), prompt_of(llama, reply)) == ("ÉÑ", [BOS, *Bytes().tokenize(b"the")])


def test_threads_and_unfinished_streams_get_their_own_replies(llama):
    def reply(seed, stream=False):
        return llama("the thing " * (seed + 1), seed=seed, max_tokens=40, stream=stream)

    alone = [text(reply(seed)) for seed in range(6)]
    start = text(next(unfinished := reply(0, stream=True)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda seed: text(reply(seed)), range(6))) == alone
        assert start + pool.submit(lambda: "".join(map(text, unfinished))).result() == alone[0]


def test_grammars(llama, tmp_path, capsys):
    (file := tmp_path / "g.gbnf").write_text('root ::= "é"', "utf-8")
    assert text(llama("a", grammar=LlamaGrammar.from_file(file))) == "é"
    assert capsys.readouterr() == ("", 'root ::= "é"\n')
    assert text(llama("a", grammar=LlamaGrammar.from_json_schema('{"const": 12}', False))) == "12"
    assert text(llama("a", grammar=LlamaGrammar.from_string(JSON_GBNF, False))).startswith("{")
    assert capsys.readouterr() == ("", "")
    with pytest.raises(ValueError, match="missing"):
        LlamaGrammar.from_string("root ::= missing")
    with pytest.raises(ValueError, match="json_schema"):
        LlamaGrammar.from_json_schema('{"type": "nonsense"}')


def test_a_closed_stream_and_a_failed_callback_cost_the_next_reply_nothing(llama):
    wanted = text(llama("a", seed=1))
    next(stream := llama("b", max_tokens=None, stream=True))
    stream.close()
    for arguments in [{"logits_processor": [lambda *_: 1 / 0]}, {"stopping_criteria": lambda *_: 1 / 0}, {}]:
        llama.draft_model = None if arguments else lambda _: 1 / 0
        with pytest.raises(ZeroDivisionError):
            llama("c", **arguments)
    llama.draft_model, before = None, llama.ctx.model.stats.generated_tokens
    assert text(llama("a", seed=1)) == wanted
    assert llama.ctx.model.stats.generated_tokens == before + 16


@pytest.mark.parametrize("mirostat_mode", [1, 2])
def test_mirostat_follows_its_target(llama, mirostat_mode):
    reply = partial(llama, "a", seed=1, mirostat_mode=mirostat_mode)
    assert text(reply(mirostat_tau=0)) == text(reply(temperature=0)) != text(reply(mirostat_tau=8))


@pytest.mark.parametrize("later", [[9] * 3, [9] * 450], ids=["beside it", "in its pages"])
def test_an_unread_stream_draws_nothing_until_it_is_read(llama, later):
    lengths = []

    def watch(tokens, logits):
        lengths.append(len(tokens))
        return logits

    arguments = {"prompt": [*range(20, 220)] * 2, "seed": 1, "max_tokens": 60}
    stream = llama(**arguments, logits_processor=[watch], stream=True)
    said = ""
    for _ in range(2):
        said += text(next(stream))
        before = len(lengths)
        llama(later)
        llama.eval([7])
        assert len(lengths) == before
    assert said + "".join(map(text, stream)) == text(llama(**arguments))
    assert lengths == list(range(400, 460))


def test_a_paused_stream_that_is_dropped_frees_its_pages(llama):
    next(stream := llama([9] * 100, max_tokens=None, stream=True))
    llama("a", max_tokens=1)
    del stream
    assert sum(llama.ctx.model.cache.holders) == 1


def test_no_filter_turns_a_greedy_reply(llama):
    assert text(llama("a", temperature=0, typical_p=0.01)) == text(llama("a", top_k=1))


def test_counts_may_be_floats(llama):
    assert text(llama("a", max_tokens=2.5, top_k=1.0)) == text(llama("a", max_tokens=3, top_k=1))
