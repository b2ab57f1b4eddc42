"""Times whole models, stock PyTorch with cudnn.benchmark beside convoy, and writes one row of CSV for each mode."""

import argparse
import csv
import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch

from convoy_torch.benchmark.measure import MODES, Job, Measurement, Results, Settings, jobs_of, measure
from convoy_torch.benchmark.models import MODELS

COLUMNS = ["model", "mode", "stock_ms", "convoy_ms", "speedup", "stock_mb", "convoy_mb"]
COLUMNS += ["stock_error", "convoy_error", "on_convoy", "on_pytorch", "problem"]
PROCESSES = 3


def compared(stock: Measurement | str, ours: Measurement | str) -> dict[str, object]:
    if isinstance(stock, str):
        return {"problem": f"stock: {stock}"}
    if isinstance(ours, str):
        return {"problem": f"convoy: {ours}"}
    row: dict[str, object] = {"on_convoy": ours.on_convoy, "on_pytorch": ours.on_pytorch}
    for side, one in (("stock", stock), ("convoy", ours)):
        row[f"{side}_ms"] = f"{one.seconds * 1e3:.3f}"
        row[f"{side}_mb"] = "" if one.peak_bytes is None else round(one.peak_bytes / 1e6)
        row[f"{side}_error"] = f"{one.error:.1e}"
    row["speedup"] = f"{stock.seconds / ours.seconds:.2f}"
    # Stock's error says how much this model amplifies rounding. In FP32 it may be 0, so there is a floor too.
    if not ours.error <= 3 * stock.error + 1e-3:
        row["problem"] = "convoy's error is much larger than stock's, or one is not finite"
    elif ours.on_convoy == 0:
        row["problem"] = "no convolution ran on convoy"
    return row


def in_a_new_process(job: Job, settings: Settings, lock_path: str) -> Results:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, job, settings, lock_path).result()


def rows(names: list[str], modes: list[str], settings: Settings) -> Iterator[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(PROCESSES) as threads:
        lock_path = f"{folder}/turn"
        pending = {
            name: [threads.submit(in_a_new_process, job, settings, lock_path) for job in jobs_of(name, modes)]
            for name in dict.fromkeys(names)
        }
        try:
            for name, futures in pending.items():
                results = {key: result for future in futures for key, result in future.result().items()}
                for mode in filter(modes.__contains__, MODES):
                    yield {"model": name, "mode": mode, **compared(results[mode, False], results[mode, True])}
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m convoy_torch.benchmark", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--layout", choices=["channels_last", "contiguous"], default="channels_last")
    parser.add_argument("--frozen", action="store_true", help="lets both compilers treat the weights as constants")
    parser.add_argument("--small", action="store_true", help="uses tiny inputs, to check that everything runs")
    parser.add_argument("--repeats", type=int, default=20, help="the calls whose median time counts")
    arguments = vars(parser.parse_args())
    names, modes = arguments.pop("models"), arguments.pop("modes")
    settings = Settings(**arguments)
    if settings.repeats < 1:
        parser.error("--repeats must be at least 1")
    if settings.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; give --device cpu")

    table = csv.DictWriter(sys.stdout, COLUMNS, lineterminator="\n")
    table.writeheader()
    has_problem = False
    for row in rows(names, modes, settings):
        has_problem |= "problem" in row
        table.writerow(row)
        sys.stdout.flush()
    return int(has_problem)


if __name__ == "__main__":
    sys.exit(main())
