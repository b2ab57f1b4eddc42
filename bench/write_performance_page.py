"""Writes the tables of docs/performance.md from the measurements in bench/results.

Each table replaces what lies between the page's lines <!-- NAME --> and <!-- end -->.
"""

import argparse
import csv
import difflib
import math
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
RESULTS = ROOT / "bench/results"

PASSES = {"forward": "Forward", "backward_data": "Data gradient", "backward_filter": "Filter gradient"}

Row = dict[str, str]
Ratios = list[tuple[float, int]]  # Each layer's ratio, and how often the layer occurs in its network.


def read(name: str) -> list[Row]:
    """The benchmarks append, so of a measurement that was repeated the last row counts."""
    identity = ("table", "name", "n", "pass", "dtype", "layout", "epilogue", "side")
    with (RESULTS / name).open(encoding="utf-8-sig", newline="") as file:
        rows = {tuple(row.get(column) for column in identity): row for row in csv.DictReader(file)}
    for row in rows.values():
        if "dtype" in row:
            row["format"] = f"{row['dtype']} {row['layout']}".upper().replace("VECT", "VECT_C")
    return list(rows.values())


def where(rows: list[Row], wanted: Row) -> list[Row]:
    """The rows whose columns match these regular expressions."""
    return [row for row in rows if all(re.fullmatch(pattern, row[column]) for column, pattern in wanted.items())]


def searched_in_full(rows: list[Row]) -> list[Row]:
    """A search that was cut short may have missed cuDNN's best engine, which would flatter convoy."""
    return [row for row in rows if "cut short" not in row["cudnn_engine"]]


def distinct(rows: list[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def ratios(above: list[Row], above_time: str, below: list[Row], below_time: str) -> Ratios:
    """Pairs the rows by layer. A time of -1 says that cuDNN has no engine, and leaves its layer out."""
    times = {(row["table"], row["name"], row["n"]): float(row[above_time]) for row in above}
    pairs = ((times.get((row["table"], row["name"], row["n"]), -1), row) for row in below)
    return [(time / float(row[below_time]), int(row["count"])) for time, row in pairs if time > 0]


def cell(layers: Ratios, form: str = ".2f", worst: Callable[[Iterable[float]], float] = min) -> str:
    """The geometric mean, weighted by count, and the worst layer in brackets."""
    if not layers:
        return ""
    mean = math.exp(sum(count * math.log(ratio) for ratio, count in layers) / sum(count for _, count in layers))
    extreme = f" ({worst(ratio for ratio, _ in layers):{form}})" if len(layers) > 1 else ""
    return f"{mean:{form}}{extreme}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """The first column holds labels. A row without any figure is left out."""
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows] if any(row[1:])]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def speed_up(rows: list[Row], own_format: str, cudnn_format: str | None = None) -> str:
    theirs = where(rows, {"format": cudnn_format or own_format})
    return cell(ratios(theirs, "cudnn_us", where(rows, {"format": own_format}), "convoy_us"))


def resnet() -> str:
    files = {
        "all.csv": "",
        "strict.csv": ", `--math strict`",
        "compute_80.csv": ", 0.1.0 built for `compute_80`",
        "compute_75.csv": ", 0.1.0 built for `compute_75`",
    }
    table = []
    for file, remark in files.items():
        rows = where(read(file), {"table": "resnet50", "n": "64"})
        for own in sorted(distinct(rows, "format")):
            theirs = "INT8 NHWC" if "VECT_C" in own else own
            table.append([own + remark, *(speed_up(where(rows, {"pass": one}), own, theirs) for one in PASSES)])
    return markdown(["ResNet-50, batch 64", *PASSES.values()], table)


def other_layers() -> str:
    formats = ["FP16 NHWC", "FP16 NCHW", "FP32 NCHW"]
    works = {
        "First layers": {"table": "stems"},
        "The one with 4 channels": {"table": "stems", "name": "camera_5x5_c4"},
        "ResNet-50, batch 1": {"table": "resnet50", "n": "1"},
        "YOLOv3, batch 16": {"table": "yolov3_416", "n": "16"},
        "YOLOv3, batch 1": {"table": "yolov3_416", "n": "1"},
        "Grouped": {"table": "grouped"},
        "Depthwise": {"table": "depthwise_nets"},
    }
    measured = read("all.csv")
    table = []
    for work, wanted in works.items():
        int8_peer = "FP16 NHWC" if wanted["table"] in ("stems", "depthwise_nets") else "INT8 NHWC"
        for one, title in PASSES.items():
            rows = where(measured, wanted | {"pass": one})
            label = work if one == "forward" else f"{work}, {title.lower()}"
            table.append([label, *(speed_up(rows, own) for own in formats), speed_up(rows, "INT8 NHWC", int8_peer)])
    return markdown(["Layers", *formats, "INT8 NHWC"], table)


def census() -> str:
    measured = searched_in_full(read("census.csv"))
    table = []
    for name, one, own in dict.fromkeys((row["table"], row["pass"], row["format"]) for row in measured):
        rows = where(measured, {"table": name, "pass": one})
        peer = "FP16 NHWC" if own == "INT8 NHWC" else own
        layers = ratios(where(rows, {"format": peer}), "cudnn_us", where(rows, {"format": own}), "convoy_us")
        whole = len((ROOT / f"bench/shapes/{name}.csv").read_text().splitlines()) - 1
        table.append([f"`{name}`, {own}, {PASSES[one].lower()}", cell(layers), f"{len(layers)} of {whole}"])
    return markdown(["Layers", "Speed-up over cuDNN", "Layers measured"], table)


def narrower_types() -> str:
    measured = where(read("variants.csv"), {"pass": "forward", "epilogue": "none"})
    found = []
    for layout in ("NHWC", "NCHW"):
        for narrow, wide in (("INT8", "FP16"), ("FP16", "FP32")):
            above, below = (where(measured, {"format": f"{one} {layout}"}) for one in (narrow, wide))
            found += [ratio for ratio, _ in ratios(above, "convoy_us", below, "convoy_us")]
    return (
        f"In {sum(ratio > 1.1 for ratio in found)} of {len(found)} forward cases, INT8 took over 1.1 times as long as "
        f"FP16, or FP16 as FP32: at worst {max(found):.2f} times."
    )


def share_of_floor(rows: list[Row]) -> str:
    return cell(ratios(rows, "floor_us", rows, "convoy_us"), ".0%")


def memory_bound() -> str:
    formats = ["FP16 NHWC", "FP16 NCHW", "FP32 NCHW", "INT8 VECT_C4"]
    measured = read("all.csv")
    works = {
        "Large depthwise layers, forward": where(measured, {"table": "depthwise_large", "pass": "forward"}),
        "Their gradients": [
            row | {"name": f"{row['name']} {row['pass']}"}
            for row in where(measured, {"table": "depthwise_large", "pass": "backward_.*"})
        ],
        "Crop, mirror, normalize": where(measured, {"table": "cmn", "pass": "cmn"}),
        "Conversion from this format": read("conversions.csv"),
    }
    table = [[work, *(share_of_floor(where(rows, {"format": f})) for f in formats)] for work, rows in works.items()]
    return markdown(["Share of the floor's speed", *formats], table)


def fused_first_layer() -> str:
    measured = where(read("all.csv"), {"pass": "fused"})
    gains = []
    for own in distinct(measured, "format"):
        apart, fused = (
            [row | {"name": row["name"].partition(":")[0]} for row in where(measured, {"format": own, "name": way})]
            for way in (".*:two_calls", ".*:fused")
        )
        gains.append(f"{cell(ratios(apart, 'convoy_us', fused, 'convoy_us'))} in {own}")
    return f"The fused first layer's speed-up over the two calls is {' and '.join(gains)}."


def epilogues() -> str:
    fused = {"bias_silu": "Bias and SiLU", "bias_gelu": "Bias and GELU"}
    measured = read("epilogue.csv")
    table = []
    for name in distinct(measured, "table"):
        for own in distinct(measured, "format"):
            rows = where(measured, {"table": re.escape(name), "format": own, "pass": "forward"})
            bare = where(rows, {"epilogue": "none"})
            costs = (ratios(where(rows, {"epilogue": one}), "convoy_us", bare, "convoy_us") for one in fused)
            table.append([f"`{name}`, {own}", *(cell(cost, worst=max) for cost in costs)])
    return markdown(["Time over that with no epilogue", *fused.values()], table)


def volumes() -> str:
    measured = read("volumes.csv")
    table = []
    for name, one, own in dict.fromkeys((row["table"], row["pass"], row["format"]) for row in measured):
        rows = where(measured, {"table": name, "pass": one, "format": own})
        table.append([f"`{name}`, {own}, {PASSES[one].lower()}", speed_up(rows, own), share_of_floor(rows)])
    return markdown(["Layers", "Speed-up over cuDNN", "Share of the floor's speed"], table)


def fp8() -> str:
    measured = read("fp8.csv")
    table = []
    for name in distinct(measured, "table"):
        narrow, wide = (where(measured, {"table": name, "dtype": types}) for types in ("fp8", "fp16|bf16"))
        gain = cell(ratios(wide, "convoy_us", narrow, "convoy_us"))
        table.append([f"`{name}`", gain, speed_up(searched_in_full(narrow), "FP8 NHWC"), share_of_floor(narrow)])
    return markdown(["FP8 NHWC", "Over convoy's 16 bits", "Over cuDNN's FP8", "Share of the floor's speed"], table)


def fusion_cost(rows: list[Row], fusion: str) -> str:
    fused, plain = (where(rows, {"pass": "forward", "epilogue": one}) for one in (fusion, "none"))
    return cell(ratios(fused, "convoy_us", plain, "convoy_us"), worst=max)


def fusions() -> str:
    measured, census = read("fusions.csv"), read("census_fusions.csv")
    bare, *blocks = (
        [row | {"name": row["name"].partition(":")[0]} for row in where(measured, {"name": f".*:{way}"})]
        for way in ("bare", "chained", "alone")
    )
    labels = ("A residual block, given its input's statistics", "The same, finding those too")
    table = [
        [label, cell(ratios(rows, "convoy_us", bare, "convoy_us"), worst=max), ""]
        for label, rows in zip(labels, blocks, strict=True)
    ]
    works = {
        "statistics": "Statistics",
        "norm_silu": "Norm and SiLU as a prologue",
        "reflect": "Reflected padding",
        "upsample": "Upsampling, over a convolution of the upsampled tensor",
    }
    for fusion, work in works.items():
        table.append([work, *(fusion_cost(rows, fusion) for rows in (measured, census))])
    return markdown(["Time over the bare convolutions', BF16 NHWC", "Decoders' layers", "`census`"], table)


def models() -> str:
    with (RESULTS / "models.csv").open(encoding="utf-8-sig", newline="") as file:
        measured = list(csv.DictReader(file))
    modes = distinct(measured, "mode")
    table = []
    for name in distinct(measured, "model"):
        runs = (where(measured, {"model": name, "mode": mode}) for mode in modes)
        times = (f"{run[0]['speedup']} ({float(run[0]['convoy_ms']):.1f} ms)" if run else "" for run in runs)
        table.append([f"`{name}`", *times])
    return markdown(["Speed-up over stock", *modes], table)


def resizing() -> str:
    measured = read("resize.csv")
    formats = distinct(measured, "format")
    table = []
    for name in distinct(measured, "name"):
        runs = (where(measured, {"name": re.escape(name), "format": own}) for own in formats)
        times = (f"{float(run[0]['convoy_us']):.0f}, {share_of_floor(run)}" if run else "" for run in runs)
        table.append([f"`{name}`", *times])
    return markdown(["Microseconds, share of the floor's speed", *formats], table)


def cpu() -> str:
    works = {
        "ResNet-50": {"table": "resnet50"},
        "Grouped": {"table": "grouped"},
        "Depthwise, 3×3": {"table": "depthwise_nets", "name": "mobilenet.*"},  # noqa: RUF001
        "Depthwise, larger": {"table": "depthwise_nets", "name": "(?!mobilenet).*"},
    }
    contests = [("forward", "int8"), *((one, "fp32") for one in PASSES)]
    measured = read("cpu.csv")
    table = []
    for work, wanted in works.items():
        table.append([work])
        for one, own in contests:
            theirs, ours = (where(measured, wanted | {"pass": one, "side": side}) for side in (f"onednn_{own}", own))
            table[-1].append(cell(ratios(theirs, "least_us", ours, "least_us")))
    return markdown(["Speed-up over oneDNN", *(f"{own.upper()} {PASSES[one].lower()}" for one, own in contests)], table)


TABLES = [resnet, other_layers, census, narrower_types, memory_bound, fused_first_layer]
TABLES += [volumes, fp8, fusions, epilogues, models, resizing, cpu]


def with_tables(page: str) -> str:
    for table in TABLES:
        opening, closing = f"<!-- {table.__name__} -->\n", "<!-- end -->"
        before, _, rest = page.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            sys.exit(f"{PAGE} has no place for a table; add the lines {opening.strip()} and {closing}")
        page = f"{before}{opening}\n{table()}\n\n{closing}{after}"
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    checks = parser.parse_args().check
    old = PAGE.read_text(encoding="utf-8")
    new = with_tables(old)
    if not checks:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        sys.stderr.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "page", "results", n=0))
        sys.exit(f"{PAGE} differs from the results; run {sys.argv[0]} without --check")


if __name__ == "__main__":
    main()
