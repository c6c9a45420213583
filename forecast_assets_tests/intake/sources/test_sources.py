import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError, MixedProvenanceError
from forecast_assets.core.tables import SOURCES, TRUTH
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.sources.hub_export import write_hubverse
from forecast_assets.intake.sources.hubverse import read_target_data
from forecast_assets.intake.sources.nixtla import to_nixtla
from forecast_assets.intake.sources.reading import check_overlap, propose_forecasts, read_sources

HEADER = "source,series,variable,issue_time,valid_time,quantile_level,value"
HUB_HEADER = "reference_date,target,horizon,target_end_date,location,output_type,output_type_id,value"
SECOND = timedelta(seconds=1)


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def product(entry=None, **settings):
    files = {"observations": {"path": "o.csv"}, "forecasts": {"path": "f.csv"} | (entry or {})}
    return parse_config({"name": "p", "frequency": "day"} | files | settings, "test")


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


@pytest.fixture
def read(tmp_path):
    def read_lines(*lines, header=HEADER, entry=None, **settings):
        write(tmp_path / "f.csv", header, *lines)
        result = read_sources(product(entry, **settings), tmp_path)
        assert result.report.read == result.report.used + sum(tally.count for tally in result.report.set_aside)
        return result

    return read_lines


def counts(tallies):
    return {tally.reason: tally.count for tally in tallies}


def test_ids_are_spelled_as_given(read):
    rows = read(*(f"s,{name},x,2024-01-01,2024-01-02,,1" for name in ("00123", "123", "NA"))).rows
    assert rows.select("series", "file").rows() == [("00123", "f.csv"), ("123", "f.csv"), ("NA", "f.csv")]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({}, at(2024, 7, 2, 4) - SECOND),
        ({"issued_at": "start"}, at(2024, 7, 1, 4)),
        ({"deadline_days": 2}, at(2024, 7, 4, 4) - SECOND),
    ],
)
def test_a_bare_issue_date_is_the_last_second_of_the_local_day(read, entry, expected):
    rows = read("s,a,x,2024-07-01,2024-07-09,,1", entry=entry, timezone="America/New_York").rows
    assert rows.select("issue_time", "valid_time").rows() == [(expected, at(2024, 7, 9, 4))]


def test_crossing_quantiles_are_sorted_and_levels_rounded(read):
    result = read(*(f"s,a,x,2024-01-01,2024-01-02,{cell}" for cell in ("0.9,2", "0.35000000000000003,3", "0.1,1")))
    assert result.rows.select("quantile_level", "value").rows() == [(0.9, 3), (0.35, 2), (0.1, 1)]
    assert counts(result.report.changed) == {"quantile level rounded": 1, "crossing quantiles sorted": 2}


def test_late_empty_and_repeated_forecasts_are_set_aside_and_counted(read):
    result = read(
        "s,a,x,2024-01-02 23:00,2024-01-02,,1",
        "s,a,x,2024-01-03 00:00,2024-01-02,,2",
        "s,a,x,2024-01-02 23:00,2024-01-02,,1",
        "s,a,x,2024-01-01 10:00,2024-01-03,,n/a",
        "s,a,x,1900-01-01 10:00,2024-01-03,,3",
    )
    assert result.rows["value"].to_list() == [1]
    assert {tally.reason: tally.examples for tally in result.report.set_aside} == {
        "issued after its period ended": ("f.csv, row 3",),
        "an exact repeat": ("f.csv, row 4",),
        "no value": ("f.csv, row 5",),
        "issued over 30 years ahead": ("f.csv, row 6",),
    }


def test_two_values_for_one_case_name_both_rows(read):
    with pytest.raises(InputError, match=r"f\.csv, row 2 and f\.csv, row 3.*both 1 and 2"):
        read("s,a,x,2024-01-01,2024-01-02,,1", "s,a,x,2024-01-01,2024-01-02,,2")


def test_only_stamps_in_a_repeated_hour_are_set_aside(read):
    lines = (f"s,a,x,2024-10-26 12:00,2024-10-27 0{hour}:00,,{i}" for i, hour in enumerate((1, 2, 2, 3)))
    result = read(*lines, frequency="hour", timezone="Europe/Paris")
    assert result.rows["valid_time"].to_list() == [at(2024, 10, 26, 23), at(2024, 10, 27, 2)]


def test_one_date_column_settles_the_day_order_of_the_other(read):
    assert read("s,a,x,25/03/2024,03/04/2024,,1").rows["valid_time"].to_list() == [at(2024, 4, 3)]


@pytest.mark.parametrize("spelling", ["2024-03-01", "2024-03-31", "2024-03", "Mar 2024"])
def test_a_month_is_the_same_however_it_is_stamped(read, spelling):
    rows = read(f"s,a,x,2024-01,{spelling},,1", frequency="month").rows
    assert rows.select("issue_time", "valid_time").rows() == [(at(2024, 2, 1) - SECOND, at(2024, 3, 1))]


@pytest.mark.parametrize("frequency", ["hour", "day"])
@pytest.mark.parametrize(
    "settings", [{"entry": {"stamp": {"rain": "end"}}}, {"variables": {"x": None, "rain": {"stamp": "end"}}}]
)
def test_period_ending_stamps_are_aligned_per_variable(read, frequency, settings):
    lines = (f"s,a,{name},2024-01-01,2024-01-03 0{hour}:00,,1" for name in ("rain", "x") for hour in (0, 1))
    valid = read(*lines, frequency=frequency, **settings).rows["valid_time"].to_list()
    assert valid == [at(2024, 1, 2, 23), at(2024, 1, 3), at(2024, 1, 3), at(2024, 1, 3, 1)]


def test_a_table_with_no_names_takes_the_observations_one_series_and_variable(read, tmp_path):
    write(tmp_path / "o.csv", "series,variable,time,value", "a,tmax,2024-01-01,1", "a,tmax,2024-01-02,1")
    rows = read("2024-01-01,2024-01-02,5", header="Issue Date,Valid Date,Forecast").rows
    assert rows.select("source", "series", "variable", "value").rows() == [("f", "a", "tmax", 5)]


def test_a_variable_in_another_case_is_the_configs_and_an_unknown_one_is_noted(read):
    result = read("s,a,X,2024-01-01,2024-01-02,,1", "s,a,y,2024-01-01,2024-01-02,,1", variables=["x"])
    assert result.rows["variable"].to_list() == ["x", "y"]
    assert result.report.notes == ("Not under `variables`, so stored but not scored: 'y'.",)


def test_a_workbook_with_date_cells_gives_the_same_rows(read, tmp_path):
    rows = read("s,a,x,2024-01-01,2024-01-02,0.1,1.5", "s,a,x,2024-01-02,2024-01-03,,2").rows
    pl.read_csv(tmp_path / "f.csv", try_parse_dates=True).write_excel(tmp_path / "f.xlsx")
    assert_frame_equal(read_sources(product({"path": "f.xlsx"}), tmp_path).rows.drop("file"), rows.drop("file"))


def test_columns_may_be_named_as_in_the_observations(read):
    observations = {"path": "o.csv", "id": ["sku", "shop"], "time": "month", "value": "qty"}
    header = "SKU,Shop,issue_date,Month,Qty"
    rows = read("7,x,2024-01-31,2024-02,5", header=header, frequency="month", observations=observations).rows
    assert rows.select("series", "variable", "valid_time").rows() == [("7 | x", "qty", at(2024, 2, 1))]


def test_each_value_column_can_be_a_variable(read):
    rows = read("a,2024-01-01,2024-01-02,5,6", header="series,issue_time,valid_time,X,y", variables=["x", "y"]).rows
    assert rows.select("variable", "value").rows() == [("x", 5), ("y", 6)]


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        ("s,a,2024-01-02,1", {"header": "source,series,valid_time,value"}, "no issue time.*forecasts.issue_time"),
        ("a,2024-01-02,1", {"header": "unique_id,ds,Naive"}, "no issue time"),
        ("s,a,x,2024-01-01,2024-01-02,90,1", {}, "row 2: 90 is not a quantile level"),
        ("s,a,x,2024-01-01,2024-01-02,,40", {"variables": {"x": {"semantics": "event"}}}, "40 is not a probability"),
        ("s,a,x,2024-01-01,2024-03,,1", {}, "names a whole month"),
        ("s,a,x,2024-01-05,2024-01-02,,1", {}, "no forecast is usable: 1 issued after"),
        ("s,a,x,2024-01-01,2024-01-02,,1", {"entry": {"value": "valeu"}}, "Did you mean 'value'"),
        ("s,a,x,2024-01-01,2024-01-02,,1", {"variables": {"x": {"stamp": "end"}}}, "Set `forecasts.stamp`"),
        ("s,a,x,2024-01-01,2024-01-02,,1", {"entry": {"stamp": {"z": "end"}}}, "`forecasts.stamp` names 'z'"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, line, settings, message):
    with pytest.raises(InputError, match=message):
        read(line, **settings)


@pytest.mark.parametrize("provenances", [("live", "Synthetic"), ("synthetic", "synthetic")])
def test_a_provenance_column_must_agree_with_itself_and_the_config(read, provenances):
    lines = (f"{i},a,x,2024-01-01,2024-01-02,,1,{provenance}" for i, provenance in enumerate(provenances))
    with pytest.raises(MixedProvenanceError, match="never pooled"):
        read(*lines, header=f"{HEADER},provenance")


def test_entries_of_different_provenance_are_refused(tmp_path):
    config = product(forecasts=[{"path": "a.csv"}, {"path": "b.csv", "provenance": "synthetic"}])
    with pytest.raises(MixedProvenanceError, match=r"a\.csv is live, b\.csv is synthetic"):
        read_sources(config, tmp_path)


def test_rows_of_deleted_files_stand_and_need_no_file(read, tmp_path):
    kept = read("s,a,x,2024-01-01,2024-01-02,,1").rows
    (tmp_path / "f.csv").unlink()
    assert_frame_equal(read_sources(product(), tmp_path, kept).rows, kept)
    with pytest.raises(InputError, match="no such file"):
        read_sources(product(), tmp_path)
    write(tmp_path / "f.csv", HEADER, "s,a,x,2024-01-01,2024-01-02,,7", "s,a,x,2024-01-02,2024-01-03,,2")
    assert read_sources(product(), tmp_path, kept).rows["value"].to_list() == [1, 2]


def overlap(*forecasts):
    truth = TRUTH.of([{"series": "a", "variable": "x", "time": at(2024, 1, 5), "value": 1}])
    usual = {"series": "a", "variable": "x", "valid_time": at(2024, 1, 5)}
    rows = SOURCES.of(usual | {"source": f"s{i}"} | forecast for i, forecast in enumerate(forecasts))
    return check_overlap(rows, truth, product())


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        ({"series": "A"}, "series differs. It forecasts 'A', and the observations have 'a'"),
        ({"variable": "y"}, "variable differs. It forecasts 'y'"),
        ({"valid_time": at(2023, 1, 5)}, "valid times differ. It forecasts 2023-01-05"),
    ],
)
def test_no_overlap_is_an_error_for_all_sources_and_a_warning_for_one(forecast, message):
    with pytest.raises(InputError, match=message):
        overlap(forecast)
    (warning,) = overlap({}, forecast)
    assert "'s1'" in warning
    assert message in warning


def test_truth_that_has_not_come_yet_is_no_fault():
    assert overlap({"valid_time": at(2024, 1, 6)}) == []


def test_a_nixtla_forecast_is_issued_when_its_cutoff_period_ends(read):
    header = "unique_id,ds,cutoff,y,Auto-ETS,Auto-ETS-lo-80,Auto-ETS-hi-80"
    rows = read("a,2024-02-29,2024-01-31,9,5,4,6", header=header, frequency="month", variables=["x"]).rows
    assert rows.select("source", "issue_time", "valid_time").unique().rows() == [
        ("Auto-ETS", at(2024, 2, 1), at(2024, 2, 1))
    ]
    assert rows.select("quantile_level", "value").rows() == [(None, 5), (0.1, 4), (0.9, 6)]


@pytest.mark.parametrize(
    "names",
    ["M-q-10,M-q-50,M-q-97.5", "M_ql0.1,M_ql0.5,M_ql0.975", "M-lo-80.0,M-median,M-hi-95", "M_p10,M_q50,M-q0.975"],
)
def test_a_nixtla_models_quantiles_are_no_rival_models(read, names):
    header = f"unique_id,ds,cutoff,M,{names},M-scale,ARIMA_q1"
    rows = read("a,2024-02-29,2024-01-31,5,4,5,6,1,7", header=header, frequency="month", variables=["x"]).rows
    assert rows["source", "quantile_level"].rows() == [
        *(("M", at) for at in (None, 0.1, 0.5, 0.975)),
        ("ARIMA_q1", None),
    ]


def forecasts_and_rows(config, issue_of):
    """Forecasts as the product exports them, and the same as SOURCES."""
    calendar, first = config.calendar, config.calendar.index_at(at(2024, 3, 25))
    forecasts = pl.DataFrame(
        {"series": series, "variable": "x", "issue_time": issue_of(calendar.start_at(first + origin))}
        | {"valid_time": calendar.start_at(first + origin + lead), "lead": lead, "method": method, "truth": 1.0 + lead}
        | {"forecast": 5.125 + lead, "q0.1": 1.5, "q0.5": 5.0 + origin, "q0.9": 20.0}
        for series in ("06", "US")
        for method in ("blend", "team-model")
        for origin in (0, 1)
        for lead in (0, 1)
    ).cast({pl.Datetime: SOURCES.schema["issue_time"]})
    rows = SOURCES.concat(
        forecasts.with_columns(source="method", quantile_level=level, value=column)
        for level, column in ((None, "forecast"), (0.1, "q0.1"), (0.5, "q0.5"), (0.9, "q0.9"))
    )
    return forecasts, rows


@pytest.mark.parametrize("frequency", ["hour", "day", "week", "month"])
def test_a_nixtla_export_reads_back_the_same(tmp_path, frequency):
    config = product(frequency=frequency, timezone="Europe/Paris", variables=["x"])
    forecasts, rows = forecasts_and_rows(config, lambda start: start)
    exported = to_nixtla(forecasts, config)
    assert exported.columns[:7] == ["unique_id", "ds", "cutoff", "y", "blend", "blend-lo-80", "blend-median"]
    exported.write_csv(tmp_path / "f.csv")
    assert_frame_equal(read_sources(config, tmp_path).rows.drop("file"), rows, check_row_order=False)


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.parametrize("frequency", ["hour", "day", "week", "month", "4-4-5"])
def test_a_nixtla_export_never_reads_back_as_issued_earlier(tmp_path, frequency, stamp):
    config = product(frequency=frequency, variables=["x"], observations={"path": "o.csv", "stamp": stamp})
    forecasts, rows = forecasts_and_rows(config, lambda start: start - timedelta(minutes=20))
    to_nixtla(forecasts, config).write_csv(tmp_path / "f.csv")
    later = rows.with_columns(pl.col("issue_time") + timedelta(minutes=20))
    assert_frame_equal(read_sources(config, tmp_path).rows.drop("file"), later, check_row_order=False)


def hub_product(**entry):
    observations = {"path": "hub", "layout": "hubverse", "stamp": "end"}
    settings = {"frequency": "week", "week_start": "sunday", "timezone": "America/New_York", "variables": ["x"]}
    return product({"path": "hub"} | entry, observations=observations, **settings)


def test_a_hubverse_export_reads_back_the_same(tmp_path):
    config = hub_product(deadline_days=-3)
    forecasts, rows = forecasts_and_rows(config, lambda start: start + timedelta(days=4) - SECOND)
    write_hubverse(forecasts, config, tmp_path / "hub")
    written = (tmp_path / "hub/model-output/p-blend/2024-03-30-p-blend.csv").read_text()
    assert written.splitlines()[:2] == [HUB_HEADER, "2024-03-30,x,0,2024-03-30,06,mean,NA,5.125"]
    rows = rows.with_columns(pl.col("source").replace("blend", "p-blend"))
    assert_frame_equal(read_sources(config, tmp_path).rows.drop("file"), rows, check_row_order=False)
    assert read_observations(config, tmp_path).truth.height == 6
    proposed, _ = propose_forecasts("hub", tmp_path, {"observations": {"path": "hub"}})
    assert (proposed["forecasts"]["deadline_days"], proposed["week_start"]) == (-3, "sunday")


def test_an_exported_hub_describes_every_file_that_it_holds(tmp_path):
    config = product(frequency="week")
    forecasts, _ = forecasts_and_rows(config, lambda start: start)
    forecasts = forecasts.with_columns(forecast=pl.when(method="blend").then("forecast").otherwise("q0.5"))
    for part in forecasts.partition_by("issue_time"):
        write_hubverse(part, config, tmp_path)
    (task,) = json.loads((tmp_path / "hub-config/tasks.json").read_text())["rounds"][0]["model_tasks"]
    files = list((tmp_path / "model-output").glob("*/*"))
    for file in files:
        rows, model = pl.read_csv(file, infer_schema=False), file.parent.name
        metadata = yaml.safe_load((tmp_path / "model-metadata" / f"{model}.yml").read_text())
        assert file.name == "{}-{team_abbr}-{model_abbr}.csv".format(rows["reference_date"][0], **metadata)
        assert all(set(rows[name]) <= set(map(str, ids["optional"])) for name, ids in task["task_ids"].items())
        assert set(rows["output_type"]) == {"quantile", "mean" if model == "p-blend" else "median"}
    assert (len(files), set(task["output_type"])) == (4, {"mean", "median", "quantile"})
    assert pl.read_csv(tmp_path / "target-data/oracle-output.csv")["oracle_value"].to_list() == [1, 1, 2, 2]


def test_a_hub_model_of_only_medians_is_exported_as_medians(tmp_path):
    for kind in ("mean", "median"):
        path = tmp_path / f"hub/model-output/a-{kind}/2024-12-07-a-{kind}.csv"
        write(path, HUB_HEADER, f"2024-12-07,x,1,2024-12-14,06,{kind},NA,3")
    issued = read_sources(config := hub_product(deadline_days=-3), tmp_path)
    forecasts = issued.rows.rename({"source": "method", "value": "forecast"})
    write_hubverse(forecasts, config, tmp_path / "out", medians=issued.report.medians)
    kinds = {
        file.parent.name: pl.read_csv(file)["output_type"].item() for file in tmp_path.glob("out/model-output/*/*")
    }
    assert kinds == {"a-mean": "mean", "a-median": "median"}


def test_a_methods_name_cannot_leave_the_export_folder(tmp_path):
    forecasts, _ = forecasts_and_rows(product(), lambda start: start)
    renamed = forecasts.with_columns(pl.col("method").replace({"blend": "../a", "team-model": "..?A"}))
    write_hubverse(renamed, product(), tmp_path)
    assert sorted(path.name for path in (tmp_path / "model-output").iterdir()) == ["p-___A_2", "p-___a"]


@pytest.fixture
def hub(tmp_path):
    levels = (0.025, 0.25, 0.5, 0.75, 0.975)
    write(
        tmp_path / "hub/model-output/team-a/2024-12-07-team-a.csv",
        HUB_HEADER,
        *(f"2024-12-07,x,1,2024-12-14,06,quantile,{level},{100 * level}" for level in levels),
        "2024-12-07,x,-1,2024-11-30,06,quantile,0.5,3",
        "2024-12-07,x,1,2024-12-14,06,sample,s1,3",
        "2024-12-07,trend,1,2024-12-14,06,pmf,increase,0.3",
        "2024-12-07,peak,NA,NA,06,quantile,0.5,9",
    )
    write(tmp_path / "hub/target-data/cases.csv", "date,location,value", "2024-12-07,06,4", "2024-12-14,06,5")
    task = {"target_metadata": [{"time_unit": "week"}]}
    rounds = [{"submissions_due": {"relative_to": "reference_date", "start": -6, "end": -3}, "model_tasks": [task]}]
    write(tmp_path / "hub/hub-config/tasks.json", json.dumps({"rounds": rounds}))
    write(tmp_path / "hub/hub-config/admin.json", json.dumps({"timezone": "US/Eastern"}))
    return tmp_path


def test_a_hub_is_issued_at_its_deadline_and_counts_what_is_not_scored(hub):
    result = read_sources(hub_product(deadline_days=-3), hub)
    assert result.rows.select("source", "series", "issue_time", "valid_time").unique().rows() == [
        ("team-a", "06", at(2024, 12, 5, 5) - SECOND, at(2024, 12, 8, 5))
    ]
    assert counts(result.report.set_aside) == {
        "output type 'pmf' is not scored": 1,
        "output type 'sample' is not scored": 1,
        "no valid time": 1,
        "issued after its period ended": 1,
    }


def test_a_hubs_round_is_not_an_issue_time(hub):
    with pytest.raises(InputError, match=r"no issue time.*deadline_days"):
        read_sources(hub_product(), hub)


def test_a_hub_with_no_target_date_counts_from_the_round(tmp_path):
    header = "target,horizon,location,output_type,output_type_id,value"
    write(tmp_path / "hub/model-output/t-m/2024-12-07-t-m.csv", header, "x,2,06,median,NA,4")
    rows = read_sources(hub_product(deadline_days=0), tmp_path).rows
    assert rows.select("valid_time", "quantile_level").rows() == [(at(2024, 12, 15, 5), None)]


def test_a_hubs_time_series_comes_before_other_target_data(hub):
    write(
        hub / "hub/target-data/time-series/target=x%20y/0.csv",
        "date,location,observation,as_of",
        "2024-12-07,06,4,2024-12-11",
    )
    (table,) = read_target_data(hub_product(), hub)
    assert table.frame.to_dicts() == [
        {"series": "06", "variable": "x y", "time": "2024-12-07", "value": "4", "known_at": "2024-12-11"}
    ]


def test_a_hub_proposes_its_own_settings(hub):
    proposed, _ = propose_forecasts("hub", hub, {"observations": {"path": "hub"}})
    assert proposed == {
        "forecasts": {"path": "hub", "layout": "hubverse", "deadline_days": -3},
        "observations": {"path": "hub", "layout": "hubverse", "stamp": "end"},
        "frequency": "week",
        "week_start": "sunday",
        "timezone": "US/Eastern",
        "variables": {"x": {}},
        "quantiles": [0.025, 0.25, 0.5, 0.75, 0.975],
    }


def test_only_variables_in_both_files_are_proposed(tmp_path):
    write(tmp_path / "o.csv", "series,variable,time,value", "a,x,2024-01-01,1", "a,z,2024-01-01,1")
    write(tmp_path / "f.csv", HEADER, "s,a,x,2024-01-01,2024-01-02,,1", "s,a,y,2024-01-01,2024-01-02,,1")
    proposed, notes = propose_forecasts("f.csv", tmp_path, {"frequency": "day", "observations": {"path": "o.csv"}})
    assert proposed == {"forecasts": {"path": "f.csv"}, "variables": {"x": {}}}
    assert any(note.startswith("'y': forecast but not observed") for note in notes)


@pytest.mark.parametrize("issues", [lambda month: 1, lambda month: month], ids=["one issue", "an issue each"])
def test_a_months_total_is_not_taken_for_its_first_days(read, issues):
    budget = [f"budget,a,x,2023-{issues(month):02}-01,2024-{month:02}-01,,300" for month in (1, 2, 3)]
    daily = [f"model,a,x,2023-12-{day},2024-01-{day + ahead},,10" for day in (10, 11, 12) for ahead in (1, 3)]
    result = read(*budget, *daily, policy="blend")
    assert (result.report.sources, counts(result.report.set_aside)) == (
        {"model": 6},
        {"a value for several periods at once": 3},
    )
