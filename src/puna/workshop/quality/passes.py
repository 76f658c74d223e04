"""Runs models over their chunks. As many as memory holds share one pass of the base model."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from puna.backends.cpu import machine
from puna.backends.cpu.plan import Plan
from puna.progress import Progress, Reporter
from puna.workshop.measuring.subject import Subject, steps
from puna.workshop.quality.scoring import Scorer

Running = tuple[Subject, Plan]


def measure(subjects: list[Subject], base: Subject | None, report: Reporter) -> Iterator[NDArray[np.float64]]:
    """For each model, its losses. With a base, also that one's losses, the divergences and the agreements."""
    done, total = 0, sum(len(each.chunks) for each in subjects)
    for group in _groups(subjects, base):
        with ExitStack() as stack:
            running = [
                (each, stack.enter_context(closing(each.start("logits", report))))
                for each in (*group, base)
                if each
            ]
            scorer = stack.enter_context(closing(Scorer(running[0][1].settings)))
            truth = running.pop() if base else None
            scores: list[NDArray[np.float64]] = []
            report(Progress("measure", done, total))
            for tokens in group[0].chunks:
                scores += _scores(tokens, running, truth, scorer)
                report(Progress("measure", done := done + len(group), total))
        yield from np.concatenate(scores, axis=-1)


def _groups(subjects: list[Subject], base: Subject | None) -> list[list[Subject]]:
    """Half of the memory is left to other programs. With no base, there is nothing to share."""
    room = machine.available_memory() // 2 - base.memory if base else 0
    groups, taken = list[list[Subject]](), 0
    for each in subjects:
        if not groups or taken + each.memory > room:
            groups.append([])
            taken = 0
        groups[-1].append(each)
        taken += each.memory
    return groups


def _scores(
    tokens: list[int], models: list[Running], base: Running | None, scorer: Scorer
) -> Iterator[NDArray[np.float64]]:
    """Shaped (models, figures, tokens). All take each step together, so only that step's logits exist."""
    for step in steps(tokens[:-1], models[0][1], first_output=len(tokens) // 2):
        logits = {each: plan.run([step]) for each, plan in filter(None, (*models, base))}
        end = step.first_slot + len(step.tokens)
        if not (following := tokens[end - step.outputs + 1 : end + 1]):
            continue
        figures = []
        for each, _ in models:
            own = scorer.score(each.file.path, logits[each], logits[each], following)
            figures.append([own.losses])
            if base:
                truth = scorer.score(base[0].file.path, logits[base[0]], logits[each], following)
                figures[-1] += [truth.losses, truth.divergence_of(own), truth.best == own.best]
        yield np.array(figures)
