"""A page for fits whose models add up, and so have something to say about their sum."""

from collections.abc import Sequence
from dataclasses import replace

from forerun.reports.fits import fits_page
from forerun.reports.page import Page
from forerun.reports.reviewed import Reviewed


def whole_page(fits: Sequence[Reviewed]) -> Page:
    """As `fits_page`. Contents under "" that have no trace of their own go before their fit's."""
    page = fits_page(
        [replace(fit, contents={m: fit.contents[m] for m in fit.record.traces}) for fit in fits]
    )
    summaries, sections = list(page.summaries), list(page.sections)
    for place, fit in enumerate(fits):
        if "" in fit.record.traces or "" not in fit.contents:
            continue
        whole, summary = fit.contents[""], summaries[place]
        summaries[place] = replace(summary, findings=[*summary.findings, *whole.findings])
        own = f"{summary.subject}, " * bool(summary.subject)
        start = next(i for i, one in enumerate(sections) if f"{one.subject}, ".startswith(own))
        start += fit.accuracy is not None
        sections[start:start] = [section.about(summary.subject) for section in whole.sections]
    return replace(page, summaries=summaries, sections=sections)
