"""A text, and what NumPy makes of it, for the tests of `imatrix` and `perplexity`."""

from pydoc_data.topics import topics

import numpy as np

import puna
from puna.formats.reader import read_gguf
from puna.graph import ops
from puna.graph.batch import Chunk, Leg
from puna.graph.interpreter import Interpreter
from puna.graph.tensor import in_order
from puna.models import build_network

TEXT = topics["execmodel"][:1500].strip()


def write_text(folder, text=TEXT):
    (folder / "text.txt").write_text(text + "\n", encoding="utf-8")
    return folder / "text.txt"


def chunks_of(path, size, count):
    tokens = puna.Model(path, vocab_only=True).tokenize(TEXT)
    return [[1, *tokens[start + 1 : start + size]] for start in range(0, size * count, size)]


def interpreted(tensor, tokens):
    whole = range(len(tokens))
    chunk = Chunk(tokens, whole, 0, range(16), len(tokens), states=whole, legs=[Leg(len(tokens), None, 0)])
    return Interpreter(tensor).run([chunk])


def defined_sums(path, chunks):
    """For each matrix, the sums of squares and the counts of each expert."""
    found = {}
    for tensor in in_order(*build_network(read_gguf(path)).results.values()):
        if isinstance(tensor.op, ops.MatMul):
            x, *routing = (np.vstack([interpreted(each, c) for c in chunks]) for each in tensor.inputs)
            experts = np.zeros(len(x), int)
            if routing:
                experts = routing[0][:, : tensor.rows.repeat].astype(int).ravel()
                x = np.repeat(x, len(experts) // len(x), axis=0)
            choice = np.eye(tensor.op.weight.shape[0] if routing else 1)[experts].T
            found[tensor.op.weight.name] = choice @ x**2, choice.sum(1, keepdims=True)
    return found
