"""Time and memory of a credit fit on ten times the rows, each in a process of its own.

Sampling goes from 3,000 clients to all 30,000, with short chains unless `--full` is given. The
variational fit goes from 20,000 rows to 200,000, which are clients drawn with replacement and given
amounts that differ by a few percent. Times are CPU seconds.
"""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import figure, peak_bytes, show
from credit_tables import SHORT_CHAINS, chosen, table

import forerun

ROWS = {"nuts": 3_000, "variational": 20_000}


def clients(rows):
    people = table("taiwan")
    if rows <= len(people):
        return people.sample(rows, random_state=0)
    people = people.sample(rows, replace=True, random_state=0, ignore_index=True)
    amounts = people.filter(like="_AMT")
    return people.assign(**amounts * np.random.default_rng(0).lognormal(0, 0.03, amounts.shape))


def measure(method, rows):
    people, how = clients(rows), {"band": "band", "method": method, "seed": 1}
    forerun.fit_credit(people[:200], **how, draws=10, tune=10, chains=1)  # imports and compiles
    start = time.process_time()
    fit = forerun.fit_credit(people, **how, **(SHORT_CHAINS if method == "nuts" else {}))
    return time.process_time() - start, peak_bytes(), fit.summary()["divergences"].max()


def main():
    for method in chosen(list(ROWS)):
        rows = ROWS[method]
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            (short, *_), (long, peak, divergences) = pool.map(
                measure, [method] * 2, [rows, 10 * rows]
            )
        figures = [
            figure(f"{rows:,} rows", short, "{:.0f} s"),
            figure(f"{10 * rows:,} rows", long, "{:.0f} s"),
            figure("ratio", long / short, "{:.1f}×", at_most=12),
            figure("peak memory", peak / 1e9, "{:.2f} GB", at_most=4),
        ]
        if method == "nuts":
            figures.append(figure("divergences", divergences, "{}", at_most=0))
        show(method, figures)


if __name__ == "__main__":
    main()
