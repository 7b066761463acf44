"""Forecasts of each cluster's jobs from its trace alone, against their measured times."""

from common import clusters, figure, show

import forerun

MEAN_ERROR = {"first": 0.025, "second": 0.045}


def main():
    for name, (trace, jobs) in clusters().items():
        forecast = forerun.fit_tasks(trace, seed=1).predict(jobs, sum_stage=False)
        seconds, lower, upper = forecast["seconds"], forecast["lower"], forecast["upper"]
        error = (forecast["median"] / seconds - 1).abs()
        held, width = seconds.between(lower, upper), (upper - lower) / seconds
        show(
            f"The {name} cluster, {len(forecast)} timings",
            [
                figure(
                    "mean error of the median", error.mean(), "{:.1%}", at_most=MEAN_ERROR[name]
                ),
                figure("worst error", error.max(), "{:.1%}"),
                figure("held by the 90% interval", held.mean(), "{:.0%}", at_least=0.8),
                figure("its mean width", width.mean(), "{:.1%}", at_most=0.2),
            ],
        )


if __name__ == "__main__":
    main()
