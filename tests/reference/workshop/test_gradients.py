"""Gradients and AdamW, against PyTorch and PEFT."""

import gguf
import numpy as np
import peft
import pytest
import torch

from puna.workshop import Trainer
from tests.reference.witnesses import SHAPE, random_checkpoint
from tests.train.test_trainer import restore

NO_IDS = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.5,
    "attention_multiplier": 0.2,
}
CASES = {
    "llama": {"tie_word_embeddings": True},
    "granite": GRANITE,
    "qwen2": {},
    "qwen3": {"head_dim": 40, "tie_word_embeddings": True},
    "smollm3": {"no_rope_layer_interval": 4, "num_hidden_layers": 4},
    "phi3": {"partial_rotary_factor": 0.75, "sliding_window": 20},
}
RANK, ALPHA = 5, 12.0


def examples(seed, lengths=(45, 7, 70)):
    rng = np.random.default_rng(seed)
    # Few distinct tokens, so that the rows of the embedding get several gradients.
    return [(rng.integers(0, 60, n), rng.uniform(0, 0.1, n) * (rng.random(n) < 0.4)) for n in lengths]


def their_loss(model, batch):
    total = 0
    for tokens, weights in batch:
        tokens, rows = torch.tensor(tokens), torch.tensor(np.flatnonzero(weights[1:]))
        logits = model(tokens[None], logits_to_keep=rows).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, tokens[rows + 1], reduction="none")
        total += losses @ torch.tensor(weights, dtype=torch.float32)[rows + 1]
    return total


class Pair:
    """One model in both engines, with the same weights to train."""

    def __init__(self, folder, kind, rank):
        self.kind = kind
        self.model, path = random_checkpoint(folder, kind, SHAPE | NO_IDS | CASES[kind])
        options = {"rank": rank, "alpha": ALPHA} if rank else {"full": True}
        self.trainer = Trainer(path, context=80, threads=2, **options)
        self.model.requires_grad_(True)
        if rank:
            config = peft.LoraConfig(
                r=rank, lora_alpha=ALPHA, target_modules="all-linear", init_lora_weights=False
            )
            self.model = peft.get_peft_model(self.model, config)
            restore(self.trainer, self.theirs(lambda each: each.data))
        self.trained = [each for each in self.model.parameters() if each.requires_grad]

    def theirs(self, pick):
        """Under GGUF's names, and with its order of rows."""
        names, found = gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.kind.upper()], 4), {}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                stem, _, part = name.removeprefix("base_model.model.").partition(".lora_")
                name = names.get_name(stem + ".weight" * bool(part), (".weight", ".bias"))
                values = pick(parameter).numpy()
                if (
                    self.kind in ("llama", "granite", "smollm3")
                    and part[:1] != "A"
                    and name.split(".")[-2] in ("attn_q", "attn_k")
                ):
                    values = values.reshape(-1, 2, 8, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
                found[name + f".lora_{part[:1].lower()}" * bool(part)] = values.copy()
        return found


def assert_close(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name, wanted in theirs.items():
        assert np.linalg.norm(ours[name] - wanted) < tolerance * np.linalg.norm(wanted), name


@pytest.mark.parametrize(
    ("kind", "rank"), [*((kind, None) for kind in CASES), ("llama", RANK), ("phi3", RANK)]
)
def test_gradients(kind, rank, tmp_path):
    pair, batch = Pair(tmp_path, kind, rank), examples(0)
    (loss := their_loss(pair.model, batch)).backward()
    assert pair.trainer.accumulate(batch) == pytest.approx(loss.item(), rel=1e-5)
    assert_close(pair.trainer.gradients(), pair.theirs(lambda each: each.grad), 1e-4)


@pytest.mark.parametrize("rank", [None, RANK])
def test_ten_steps(rank, tmp_path):
    pair = Pair(tmp_path, "llama", rank)
    start = pair.trainer.weights()
    groups = [
        {"params": [each for each in pair.trained if each.ndim == dimensions], "weight_decay": decay}
        for dimensions, decay in [(2, 0.5), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, lr=2e-3)
    for step in range(10):
        for batch in (examples(step, [40]), examples(step + 10, [20, 15])):
            (loss := their_loss(pair.model, batch)).backward()
            assert pair.trainer.accumulate(batch) == pytest.approx(loss.item(), rel=1e-4)
        norm = torch.nn.utils.clip_grad_norm_(pair.trained, 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert pair.trainer.step(2e-3, weight_decay=0.5, clip=0.5) == pytest.approx(norm.item(), rel=1e-3)
    ours, theirs = (
        {name: values - start[name] for name, values in weights.items()}
        for weights in (pair.trainer.weights(), pair.theirs(lambda each: each.data))
    )
    assert_close(ours, theirs, 1e-3)
