"""Local and remote reads."""

from forerun.data.tasks.parts import Part
from forerun.inference.tasks.review.curves import Curve, average_read, by_cluster_size, typical
from forerun.inference.tasks.review.fitted import Fitted
from forerun.inference.tasks.review.histograms import local_shares, of_reads
from forerun.reports import style
from forerun.reports.page import Chart, Section
from forerun.reports.tasks.rate_curve import MS_PER_MB, draw_curve, machines_axis
from forerun.reports.words import counted, number

RATE = "Read time (ms per MB)"


def reads(fitted: Fitted) -> Section:
    copies = typical(fitted.rates)["replication"]
    local = by_cluster_size(fitted, Part.local_read, least=1)
    remote = by_cluster_size(fitted, Part.remote_read, least=copies + 1)
    text = (
        "A read is local when the machine holds a copy of the tile, and remote when the tile must "
        f"cross the network. Each tile is kept on {counted(copies, 'machine')}, so the larger the "
        "cluster, the more reads are remote."
    )
    return Section("Reads", [text], [_mixture(fitted), _by_size(fitted, local, remote)])


def _mixture(fitted: Fitted) -> Chart:
    figure, axes = style.canvas(RATE, "Share of reads in each bin (%)")
    mixture = of_reads(fitted)
    edges = MS_PER_MB * mixture.edges
    middles = (edges[1:] * edges[:-1]) ** 0.5
    kinds = [("local", style.BLUE, "-"), ("remote", style.RED, "--")]
    for row, (name, colour, dashes) in enumerate(kinds):
        measured, model = 100 * mixture.measured[row], 100 * mixture.model[row]
        axes.stairs(measured, edges, fill=True, color=colour, alpha=0.3, label=f"{name}, measured")
        axes.plot(middles, model, color=colour, linestyle=dashes, label=f"{name}, model")
    axes.set_xlim(edges[0], edges[-1])
    style.log_scale(axes, "x", most=6)
    style.legend(axes, columns=2)
    share = f"Over all cluster sizes, {local_shares(fitted)[0]:.0%} of reads were local."
    return Chart(
        "read_mixture",
        "Local and remote reads",
        figure,
        caption=f"{share} A read that the trace does not label counts towards each kind by its "
        "inferred chance. The less the two overlap, the surer that inference is.",
        alt=f"Histograms of local and remote read times, with the model's curve for each. {share}",
    )


def _by_size(fitted: Fitted, local: Curve, remote: Curve) -> Chart:
    figure, axes = style.canvas("Machines", RATE)
    draw_curve(axes, local, MS_PER_MB, style.BLUE, "local")
    draw_curve(axes, remote, MS_PER_MB, style.RED, "remote", marker="s")
    average = MS_PER_MB * average_read(fitted.rates, local, remote)
    axes.plot(local.x, average, color=style.INK, linewidth=1, linestyle=":", label="average read")
    machines_axis(axes, local)
    style.log_scale(axes, "y")
    style.legend(axes)
    settings = typical(fitted.rates)
    machines = max(settings["machines"], int(remote.x[0]))
    near, far = (number(MS_PER_MB * c.median_at(machines), 2) for c in (local, remote))
    found = f"On {machines} machines, a megabyte takes {near} ms locally and {far} ms remotely."
    for name, own in [("local", local), ("remote", remote)]:
        if not len(own.run_x):
            found += f" Few reads were {name}, if any, so that curve leans on the priors."
    return Chart(
        "read_time",
        "Read time by cluster size",
        figure,
        caption=f"{found} Lines are mean times with 90% bands. Marks are measured runs, adjusted "
        f"to {counted(settings['slots'], 'busy slot')} on each machine.",
        alt=f"Local and remote read time against the number of machines. {found}",
    )
