"""The worst convergence statistics of default fits to each measured trace, over five seeds."""

import pandas as pd
from common import clusters, figure, show

import forerun

SEEDS = (1, 2, 3, 4, 5)


def main():
    for name, (trace, _) in clusters().items():
        fits = pd.concat(forerun.fit_tasks(trace, seed=seed).summary() for seed in SEEDS)
        show(
            f"The {name} cluster, worst of {len(SEEDS)} seeds",
            [
                figure("R-hat", fits["r_hat"].max(), "{:.4f}", at_most=1.01),
                figure("divergences", fits["divergences"].max(), "{:.0f}", at_most=0),
                figure("effective draws, bulk", fits["ess_bulk"].min(), "{:.0f}", at_least=400),
                figure("effective draws, tail", fits["ess_tail"].min(), "{:.0f}", at_least=400),
            ],
        )


if __name__ == "__main__":
    main()
