"""Tools that quantize, measure, adapt and fine-tune models.

The names in `__all__` are public. The submodules are private, and may change.
"""

from puna.workshop.adapters import convert_lora, merge_lora
from puna.workshop.finetuning import History, Step, Trainer, finetune
from puna.workshop.importance import imatrix, imatrix_statistics
from puna.workshop.importance.statistics import Statistics
from puna.workshop.quality import perplexity
from puna.workshop.quality.results import Comparison, Quality
from puna.workshop.quantizing import quantize
from puna.workshop.steering import control_vector

__all__ = [
    "Comparison",
    "History",
    "Quality",
    "Statistics",
    "Step",
    "Trainer",
    "control_vector",
    "convert_lora",
    "finetune",
    "imatrix",
    "imatrix_statistics",
    "merge_lora",
    "perplexity",
    "quantize",
]
