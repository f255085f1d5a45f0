"""Rewrites the summaries and charts of docs/performance.md, and a page of tables for each GPU, from benches/results."""

import argparse
import re
import sys
from pathlib import Path

import chart
import results
import survey
from results import Row
from workloads import HEADLINES, WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/performance.md"
# The page's own text stands outside these marks.
MARKED = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
CEILINGS = {"memory": "Memory, GB/s", "bus": "Bus, GB/s", "tensor": "Halves, TFLOP/s", "f32": "f32, TFLOP/s"}


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(head: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *lines]) if lines else ""


def native(result: Row) -> dict[str, Row]:
    """The rows of the first back end, at the device's own tier, in the page's order."""
    first = result["rows"][0]
    keys = {name: (name, first["backend"], first["tier"]) for name in WORKLOADS}
    return {name: result["by_key"][key] for name, key in keys.items() if key in result["by_key"]}


def ratio(row: Row) -> str:
    if row["ratio"] is None:
        return ""
    shown = f"{row['ratio']:.2f}"
    return f"**{shown}**" if float(shown) < 1 else shown


def section(result: Row, name: str) -> str:
    lines = []
    for key, row in native(result).items():
        if WORKLOADS[key].section == name:
            figures = [figure(row["ours"]), figure(row["peer"]), row["peer_name"] or "", ratio(row)]
            on_wgpu = result["by_key"].get((key, "wgpu", None), {}).get("ours")
            targets = " / ".join(f"{share:g}" for share in (WORKLOADS[key].must, WORKLOADS[key].goal) if share)
            lines.append([WORKLOADS[key].label, row["unit"], *figures, targets, figure(on_wgpu)])
    return table([short_name(result), "Unit", "Ours", "Peer", "", "Ratio", "Must / goal", "wgpu"], lines)


def tiers(result: Row) -> str:
    """Only the workloads on which a cap costs more than a fifth."""
    names = list(dict.fromkeys(row["tier"] for row in result["rows"] if row["tier"]))
    lines = []
    for key, row in native(result).items():
        figures = [result["by_key"].get((key, "cuda", tier), {}).get("ours") for tier in names]
        if any(each and results.speed(row, each) < 0.8 * results.speed(row, row["ours"]) for each in figures):
            lines.append([WORKLOADS[key].label, row["unit"], *map(figure, figures)])
    capped = [f"Tier {tier}, run on the {short_name(result)}" for tier in names[1:]]
    return table([short_name(result), "Unit", "Its own tier", *capped], lines)


def misses(result: Row) -> str:
    lines = [
        [WORKLOADS[row["workload"]].label, f"{row['backend']} {row['tier'] or ''}".strip(), row["peer_name"]]
        + [f"{row['ratio']:.3f}", f"{row['must']:g}"]
        for row in result["rows"]
        if results.is_missed(row)
    ]
    head = [short_name(result), "Back end", "Beside", "Ratio", "Must"]
    return table(head, lines) or f"On the {short_name(result)}, every must that was measured holds.\n"


def surveyed(result: Row) -> str:
    lines = []
    for key, found in result.get("survey", {}).get("families", {}).items():
        label, (mean, worst) = survey.FAMILIES[key].label, survey.FAMILIES[key].musts
        figures = [f"{found['mean']:.2f}", f"{found['worst']:.2f}", found["worst_shape"]]
        lines.append([label, str(result["survey"]["seed"]), *figures, f"{mean:g} / {worst:g}"])
    return table([short_name(result), "Seed", "Mean", "Worst", "At", "Must: mean / worst"], lines)


def headlines(found: dict[str, Row]) -> str:
    def cell(row: Row | None) -> str:
        return f"{figure(row['ours'])} {row['unit']} ({ratio(row)})" if row else ""

    lines, every = [], [native(result) for result in found.values()]
    for key in HEADLINES:
        rows = [own.get(key) for own in every]
        peers = [row["peer_name"] for row in rows if row and row["peer_name"]]
        lines += [[WORKLOADS[key].label, peer, *map(cell, rows)] for peer in peers[:1]]
    return table(["Workload", "Beside", *map(short_name, found.values())], lines)


def tables(result: Row) -> dict[str, str]:
    """By the heading under which the main page gives their method."""
    sections = dict.fromkeys(workload.section for workload in WORKLOADS.values())
    every = {name: section(result, name) for name in sections} | {"Older tiers": tiers(result)}
    return {heading: text for heading, text in every.items() if text}


def anchor(heading: str) -> str:
    return heading.lower().replace(",", "").replace(" ", "-")


def own_page(name: str, result: Row) -> str:
    head = f"# {result['device']}\n\n`scripts/bench publish` writes this page from `benches/results/{name}.json`.\n"
    return head + "".join(
        f"\n## {heading}\n\nSee the [method](../performance.md#{anchor(heading)}).\n\n{text}"
        for heading, text in tables(result).items()
    )


def links(found: dict[str, Row], heading: str) -> str:
    pages = [(name, short_name(result)) for name, result in found.items() if heading in tables(result)]
    return "Figures: " + ", ".join(f"[{gpu}](results/{name}.md#{anchor(heading)})" for name, gpu in pages) + ".\n"


def short_name(result: Row) -> str:
    return re.sub(r"^NVIDIA |(?<=\d) .*", "", result["device"])


def draw(result: Row) -> str:
    bars = []
    for key, row in native(result).items():
        if (ceiling := results.ceiling_of(row, result)) and row["peer"] and row["must"]:
            shares = [results.speed(row, row[side]) / results.speed(row, ceiling) for side in ("ours", "peer")]
            bars.append(chart.Bar(WORKLOADS[key].label, *shares))
    return chart.draw(f"{result['device']}: speed as a share of the measured ceiling", bars)


def recall_curves(result: Row) -> dict[str, list[tuple[float, float]]]:
    figures = {row["workload"]: row for row in reversed(result["rows"])}
    curves = {}
    for size in ("10m", "1m"):
        if batch := figures.get(f"index {size} clustered, 10,000 queries"):
            for kind in ("clustered", "quantized"):
                rates = [row for name, row in figures.items() if name.startswith(f"index {size} {kind}, effort")]
                recalls = [figures[row["workload"].replace("effort", "recall at effort")] for row in rates]
                curves[f"{size.upper()}, {kind}"] = [
                    (a["ours"], b["ours"]) for a, b in zip(recalls, rates, strict=True)
                ]
            curves[f"{size.upper()}, exact"] = [(1, batch["peer"])]
    return {name: points for name, points in curves.items() if points}


def devices(found: dict[str, Row]) -> str:
    lines = [
        [f"[{result['device']}](results/{name}.md)", result["driver"], result["commit"]]
        + [figure(result["ceilings"].get(kind)) for kind in CEILINGS]
        for name, result in found.items()
    ]
    images = "".join(f"\n![{short_name(result)}](charts/{name}.svg)\n" for name, result in found.items())
    return table(["GPU", "Driver", "Commit", *CEILINGS.values()], lines) + images


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if anything would change")
    is_check = parser.parse_args().check
    found = {path.stem: results.load(path) for path in sorted((ROOT / "benches/results").glob("*.json"))}
    # The page's labels name the full sizes.
    found = {name: result for name, result in found.items() if not result["shrink"]}

    def fill(mark: re.Match[str]) -> str:
        if each := {"misses": misses, "survey": surveyed}.get(mark[1]):
            body = "\n".join(filter(None, map(each, found.values())))
        else:
            whole = {"devices": devices, "headlines": headlines}.get(mark[1])
            body = whole(found) if whole else links(found, mark[1])
        return f"<!-- generated: {mark[1]} -->\n{body}\n<!-- end -->"

    files = {PAGE: MARKED.sub(fill, PAGE.read_text(encoding="utf-8"))}
    files |= {PAGE.parent / f"charts/{name}.svg": draw(result) for name, result in found.items()}
    for name, result in found.items():
        files[PAGE.parent / f"results/{name}.md"] = own_page(name, result)
        if curves := recall_curves(result):
            title = f"{result['device']}: 10,000 queries at each effort"
            files[PAGE.parent / f"charts/{name}-recall.svg"] = chart.draw_curves(title, curves)
    stale = [path for path, text in files.items() if not path.exists() or path.read_text(encoding="utf-8") != text]
    for path in stale:
        print(f"{path.relative_to(ROOT)} {'is out of date' if is_check else 'was written'}")
        if not is_check:
            path.parent.mkdir(exist_ok=True)
            path.write_text(files[path], encoding="utf-8")
    return int(is_check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
