"""Prices and their histories, as people write them."""

import json
from pathlib import Path

import pandas as pd
import pytest

from forerun import ForerunWarning, InputError
from forerun.data.price_history import PriceHistory
from forerun.data.prices import Prices
from forerun.data.tables import read_table

FAULTS = Path(__file__).parents[1] / "samples" / "price-faults"


def history(times, prices=(0.1, 0.2, 0.3), **others):
    return PriceHistory.read(pd.DataFrame({"time": times, "price": prices, **others}))


@pytest.mark.parametrize(
    "times",
    [
        [0, 3600, 93600],
        [1743379200, 1743382800, 1743472800],
        ["2025-03-31", "2025-03-31 01:00", "2025-04-01 02:00:00"],
        ["2025-03-31T00:00:00Z", "2025-03-31T03:00:00+02:00", "2025-04-01T02:00:00.000Z"],
        ["31.03.2025 00:00", "31.03.2025 01:00", "01.04.2025 02:00"],
        ["3/31/2025 12:00 AM", "3/31/2025 1:00 AM", "4/1/2025 2:00 AM"],
        ["31 Mar 2025 00:00", "31 Mar 2025 01:00", "1 Apr 2025 02:00"],
        pd.to_datetime([0, 3600, 93600], unit="s"),
    ],
)
def test_times_are_dates_or_seconds_in_any_order(times):
    series = history(times[::-1], [0.3, 0.2, 0.1]).series[""]
    assert list(series.edges) == [0, 3600, 93600, 93600 + 46800]
    assert list(series.prices) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2025", "02/02/2025", "03/02/2025"], "day cannot be told from the month"),
        (["2025-03-31", "soon", "2025-04-02"], "row 1.*'soon'"),
        (["10:00", "11:00", "12:00"], "a date such as"),
        ([45747.0, 45747.5, 45748.0], "spreadsheet's day numbers"),
        ([1.7e12, 1.8e12, 1.9e12], "not milliseconds"),
        ([0, 60, 60], "row 2.*one price at a time"),
    ],
)
def test_doubtful_times_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        history(times)


def test_mixed_zones_and_spellings_are_refused():
    with pytest.raises(InputError, match=r"row 1.*one zone only"):
        history([0, 1, 2], AvailabilityZone=["east", "west", "east"])
    with pytest.raises(InputError, match=r"row 2.*'SMALL'.*one spelling"):
        history([0, 1, 2], machine_type=["small", "small", "SMALL"])


def test_each_machine_type_has_its_own_series():
    found = history([0, 0, 60], InstanceType=["small", "large", "small"])
    plans = read_table(pd.DataFrame({"machine_type": ["small", "large"]}))
    series = list(found.series.values())
    assert [list(series[at].prices) for at in found.of_plans(plans, "fit")] == [[0.1, 0.3], [0.2]]
    with pytest.raises(InputError, match=r"no price for the machine type 'larg'\. Is 'large'"):
        found.of_plans(read_table(pd.DataFrame({"machines": [1]})), "larg.nc")


@pytest.mark.parametrize("name", ["spot-products.csv", "spot-history.json"])
def test_of_several_products_only_plain_linux_is_read(name):
    rows = pd.read_csv(FAULTS / "spot-products.csv").sort_values("Timestamp")
    with pytest.warns(ForerunWarning, match="prices of 'Linux/UNIX', and not .*'Windows'"):
        series = PriceHistory.read(FAULTS / name).series["m5.xlarge"]
    assert list(series.prices) == list(
        rows["SpotPrice"][rows["ProductDescription"] == "Linux/UNIX"]
    )


def test_without_linux_a_product_is_asked_for():
    assert len(history([0, 1, 2], product="Windows").series[""].prices) == 3
    with pytest.raises(InputError, match=r"row 1.*'SUSE Linux'.*one product only"):
        history([0, 1, 2], product=["Windows", "SUSE Linux", "Windows"])


def test_json_as_powershell_saves_it_names_its_bad_entries(tmp_path):
    entries = [{"Timestamp": f"2026-03-1{n}", "SpotPrice": p} for n, p in enumerate(["0.1", "x"])]
    (path := tmp_path / "h.json").write_text(json.dumps({"SpotPriceHistory": entries}), "utf-16")
    with pytest.raises(InputError, match=r"entry 2, column 'SpotPrice': found 'x'"):
        PriceHistory.read(path)
    for text, message in [('{"SpotPriceHistory": []}', "no prices"), ('{"a": 1}', "not what aws")]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            PriceHistory.read(path)


def test_a_column_that_is_hyphenated_is_read():
    plans = read_table(pd.DataFrame({"machines": [1]}))
    assert (
        Prices.read(None, FAULTS / "start-up.csv", 0, 0, 0).tariff(plans, lambda: 1, "").startup
        == 300
    )


@pytest.mark.parametrize(
    ("meant", "columns"),
    [
        ("startup", ["starup", "start-up (min)", "startupSeconds"]),
        ("increment", ["Billing increment (s)"]),
        ("minimum", ["MinimumSeconds", "min_billed"]),
        ("cores", ["vCPU count"]),
        ("memory", ["mem"]),
    ],
)
def test_a_near_miss_of_an_optional_column_is_warned_of(meant, columns):
    plans = read_table(pd.DataFrame({"machines": [1]}))
    for column in columns:
        prices = Prices.read(None, pd.DataFrame({"price": [0.4], column: [60]}), 0, 0, 0)
        with pytest.warns(ForerunWarning, match=f"is not used. Is '{meant}' meant"):
            prices.tariff(plans, lambda: 1, "")


@pytest.mark.filterwarnings("error")
def test_a_column_of_the_plans_is_no_near_miss():
    prices = Prices.read(None, pd.DataFrame({"machine": ["a", "b"], "price": [1, 2]}), 0, 0, 0)
    assert prices.tariff(read_table(pd.DataFrame({"machine": ["b"]})), lambda: 1, "").hourly == 2


@pytest.mark.parametrize("column", ["location", "os_type", "sku"])
def test_series_that_an_unknown_column_tells_apart_are_warned_of(column):
    with pytest.warns(ForerunWarning, match=f"differ in '{column}'.*one series"):
        history([0, 1, 2], **{column: ["a", "b", "a"]})


def test_the_spot_price_is_read_beside_the_usual_one(tmp_path):
    entries = [{"Timestamp": "2026-03-10", "Price": 0.4, "SpotPrice": "0.1"}]
    (tmp_path / "h.json").write_text(json.dumps(entries))
    assert PriceHistory.read(tmp_path / "h.json").series[""].prices == [0.1]


def hourly(tmp_path, text):
    (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
    plans = read_table(pd.DataFrame({"machine_type": ["b", "a"]}))
    return list(
        Prices.read(None, tmp_path / "prices.csv", 0, 0, 0).tariff(plans, lambda: 1, "").hourly
    )


@pytest.mark.parametrize(
    "text",
    [
        "machine_type,price\na,$0.40\nb,$1.125\n",
        "Machine type;Price\na;0,40 €\nb;1,125 €\n",
        "Instance type,price\na,USD 0.40/hr\nb,$1.125 per hour\n",
    ],
)
def test_prices_may_carry_their_currency(tmp_path, text):
    assert hourly(tmp_path, text) == [1.125, 0.4]


@pytest.mark.parametrize(
    ("second", "message"), [("€0.80", r"a price in \$"), ("$-1", "at least 0"), ("", "a blank")]
)
def test_bad_prices_name_their_line(tmp_path, second, message):
    with pytest.raises(InputError, match=f"line 3.*{message}"):
        hourly(tmp_path, f"machine_type,price\na,$0.40\nb,{second}\n")
