"""Draws the figures that `compare --json` wrote: `python -m benchmarks.plot FIGURES.json OUT.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(figures, output):
    results = json.loads(Path(figures).read_text())
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(
        1, 2, sharey=True, figsize=(10, 0.28 * len(results) + 1), layout="constrained"
    )
    for panel, phase in zip(panels, ["prefill", "decode"], strict=True):
        ratios = [cell.get(phase, {}).get("ratio", 0) for cell in results.values()]
        bars = panel.barh(
            list(results), ratios, color=["#2a7f62" if ratio >= 1 else "#c0392b" for ratio in ratios]
        )
        panel.bar_label(bars, [f"{ratio:.2f}" if ratio else "" for ratio in ratios], padding=3)
        panel.axvline(1, color="#333333", linewidth=1)
        panel.set(title=f"{phase.capitalize()}: Puna's speed over llama.cpp's", xmargin=0.12, ymargin=0.01)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
