"""Draws what `compare --json` wrote on each machine: `python -m benchmarks.plot OUT.svg NAME.json ...`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(output, *figures):
    machines = {Path(each).stem: json.loads(Path(each).read_text()) for each in figures}
    works, height = (
        list({work: None for results in machines.values() for work in results}),
        0.8 / len(machines),
    )
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(
        1, 2, sharey=True, figsize=(10, 0.36 * len(works) + 1), layout="constrained"
    )
    for panel, phase in zip(panels, ["prefill", "decode"], strict=True):
        for index, (machine, results) in enumerate(machines.items()):
            ratios = [results.get(work, {}).get(phase, {}).get("ratio") for work in works]
            places = [row - 0.4 + (index + 0.5) * height for row in range(len(works))]
            bars = panel.barh(places, [(ratio or 1) - 1 for ratio in ratios], height, left=1, label=machine)
            panel.bar_label(
                bars, [f"{ratio:.2f}" if ratio else "" for ratio in ratios], padding=3, fontsize=8
            )
        panel.axvline(1, color="#333333", linewidth=1)
        panel.set(
            title=f"{phase.capitalize()}: Puna's speed over llama.cpp's",
            xscale="log",
            xlim=(0.5, 40),
            ymargin=0.01,
        )
        panel.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        panel.minorticks_off()
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(works)), works)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=len(machines))
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
