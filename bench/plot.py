"""Draw docs/img/speed.png from the table of speeds in docs/results.md, so that the figures stand in one place."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| (.+?) \|.+\| (.+?):.+\| \*\*([\d.]+)×\*\* \|$", re.MULTILINE)  # noqa: RUF001


def main():
    rows = ROW.findall((DOCS / "results.md").read_text())[::-1]
    names = [f"{work}\nbeside {peer}".replace("`", "") for work, peer, _ in rows]
    ratios = [float(ratio) for *_, ratio in rows]
    figure = Figure(figsize=(9, 0.6 * len(rows) + 0.9), layout="constrained")
    axes = figure.subplots()
    colours = ["#17776b" if ratio >= 1 else "#d58936" for ratio in ratios]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, height=0.55, color=colours)
    axes.bar_label(bars, [f"{ratio:g}" for ratio in ratios], padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.12, 60), xlabel="Times as fast as the peer")
    axes.set_xticks([0.3, 1, 3, 10, 30], ["0.3", "1", "3", "10", "30"])
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0, labelsize=9)
    figure.savefig(DOCS / "img/speed.png", dpi=130)


if __name__ == "__main__":
    main()
