"""A request that writes a reply by filling in masks."""

import time
from itertools import takewhile
from typing import NamedTuple

from puna.engine.diffusion_passes import Passes
from puna.engine.generation import Generation, Odds, Recipe
from puna.models.diffusion import Masking
from puna.sampling.logits import Logits, logprobs
from puna.sampling.unmasking import Round, Unmasking
from puna.sampling.unmasking_proposals import Proposer


class Proposal(NamedTuple):
    token: int
    confidence: float
    odds: Odds | None


class State(NamedTuple):
    """It is replaced whole, so that an interrupt never finds it half changed."""

    text: list[int]  # The prompt, and the reply with its masks.
    round: Round
    proposals: list[Proposal]  # For the round's first places, if one pass cannot serve them all.


class Diffusion(Passes, Generation):
    """A filled place never changes, so the reply grows, and may end, as the masks at its start go."""

    def __init__(
        self,
        prompt: list[int],
        recipe: Recipe,
        proposer: Proposer,
        order: Unmasking,
        masking: Masking,
        most_rows: int,
    ) -> None:
        super().__init__(prompt, recipe)
        self.most_rows, self.steps = most_rows, len(order.quotas)
        self.filled: dict[int, dict[int, int]] = {}  # By step, and then by place in the reply.
        self._proposer, self._order, self._masking = proposer, order, masking
        if first := order.next_round(0, range(recipe.most_tokens)):  # With no places, it is done already.
            self._state = State(prompt + [masking.token] * recipe.most_tokens, first, [])

    def wants(self) -> tuple[list[int], list[int]]:
        text, round, proposals = self._state
        first_row = self.prompt_length - self._masking.shift
        return text, [first_row + place for place in round.places[len(proposals) :]]

    def receive(self, logits: Logits) -> None:
        text, round, earlier = self._state
        places = round.places[len(earlier) :]
        proposals = earlier + [self._propose(row, place) for row, place in zip(logits, places, strict=False)]
        # Every pass reads the prompt again, so no time is the prompt's alone.
        self.last_token_at = time.perf_counter()
        self.first_token_at = self.started or self.last_token_at
        if len(proposals) < len(round.places):
            self._state = State(text, round, proposals)
        else:
            self._fill(text.copy(), round, proposals)

    def _propose(self, logits: Logits, place: int) -> Proposal:
        text, round, _ = self._state
        recipe, mask = self.recipe, self._masking.token
        reply = text[self.prompt_length : self.prompt_length + place]
        before = text[: self.prompt_length] + [token for token in reply if token != mask]
        token, confidence = self._proposer.propose(logits, before, round.step * recipe.most_tokens + place)
        alternatives = recipe.options.logprobs
        odds = None if alternatives is None else logprobs(logits, token, alternatives, recipe.isa)
        return Proposal(token, confidence, odds)

    def _fill(self, text: list[int], round: Round, proposals: list[Proposal]) -> None:
        start, mask = self.prompt_length, self._masking.token
        by_place = dict(zip(round.places, proposals, strict=True))
        kept = self._order.surest(round, [each.confidence for each in proposals])
        for place in kept:
            text[start + place], _, odds = by_place[place]
            if odds is not None:
                self.odds[start + place] = odds
        self.filled[round.step] = {place: text[start + place] for place in kept}
        for token in takewhile(mask.__ne__, text[len(self.tokens) :]):
            self._append(token)
        masked = [place for place, token in enumerate(text[start:]) if token == mask]
        if following := self._order.next_round(round.step + 1, masked):
            self._state = State(text, following, [])
