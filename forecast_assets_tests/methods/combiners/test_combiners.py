from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from scipy.stats import trim_mean

from forecast_assets.core.config import parse_config
from forecast_assets.methods.base import Cases, Training
from forecast_assets.methods.combiners.catalog import combiner_methods
from forecast_assets.methods.combiners.rows import sampled

START = datetime(2025, 1, 1, tzinfo=UTC)
LEADS = (1, 6, 24)
EVENT = {"variables": {"t": {"semantics": "event"}}}
NOWCAST = {"kind": "nowcast", "frequency": "5min"}


def config(**settings):
    usual = {"name": "test", "frequency": "hour", "observations": {"path": "o"}, "forecasts": {"path": "f"}}
    return parse_config(usual | {"preset": "fast"} | settings, "test")


class World:
    """An issue each period for every series and lead. The last fifth of the issues are the test."""

    def __init__(self, issues=1000, series=("a",), seed=0, **settings):
        self.config, self.random = config(**settings), np.random.default_rng(seed)
        grids = np.meshgrid(range(issues), range(len(series)), LEADS, indexing="ij")
        self.issue, self.code, self.lead = (grid.ravel() for grid in grids)
        self.valid, self.names, self.count = self.issue + self.lead, np.array(series), self.issue.size
        self.origin = issues * 4 // 5
        self.test = self.issue > self.origin
        self.periods = np.arange(issues + max(LEADS))
        self.series = self.random.normal(10, 3, (len(series), len(self.periods)))

    @property
    def truth(self):
        return self.series[self.code, self.valid]

    def noise(self, size=1.0):
        return self.random.normal(0, size, self.count)

    def times(self, periods):
        return pl.select(START + pl.lit(pl.Series(periods)) * self.config.calendar.length).to_series()

    def split(self, sources, **groups):
        columns = {"series": self.names[self.code], "variable": "t", "lead": self.lead}
        times = {"issue_time": self.issue, "valid_time": self.valid, "latest_time": self.issue}
        frame = pl.DataFrame(columns | {name: self.times(periods) for name, periods in times.items()}).with_columns(
            lead_bucket=pl.col("lead").cast(pl.String), latest_value=self.series[self.code, self.issue]
        )
        cases, known, past = Cases(frame, sources, **groups), self.valid <= self.origin, self.periods[: self.origin + 1]
        observed = pl.concat(
            pl.DataFrame({"series": str(name), "time": self.times(past), "value": values[past]})
            for name, values in zip(self.names, self.series, strict=True)
        )
        origin, loss = self.times([self.origin])[0], "brier" if self.config.variables else "absolute"
        calendar, levels = self.config.calendar, self.config.quantiles
        training = Training(origin, cases.rows(known), self.truth[known], observed, calendar, levels, loss)
        return training, cases.rows(self.test)

    def forecast(self, name, sources, **groups):
        return run(self.config, *self.split(sources, **groups), only=name)[name]

    def error(self, name, sources, **groups):
        return np.abs(self.forecast(name, sources, **groups).point - self.truth[self.test]).mean()


def run(product, training, cases, only=None, quantile_sources=None):
    quantile_sources = bool(cases.source_quantiles) if quantile_sources is None else quantile_sources
    methods = {method.name: method for method in combiner_methods(product, "t", quantile_sources=quantile_sources)}
    forecasts = {}
    for name in methods if only is None else (*methods[only].needs, only):
        combiner = methods[name].create()
        combiner.fit(training)
        members = {member: forecasts[member].point for member in methods[name].needs}
        forecasts[name] = combiner.predict(replace(cases, members=members))
    return forecasts


def ragged(kind):
    """Ten biased sources with gaps, at two series."""
    world = World(500, ("a", "b"), **{"amounts": EVENT, "probabilities": EVENT, "nowcast": NOWCAST}.get(kind, {}))

    def source(bias):
        return np.where(world.random.random(world.count) < 0.2, np.nan, world.truth + bias + world.noise())

    sources = {f"s{number}": source(number / 5) for number in range(10)}
    groups = {"source_latest": {name: source(0) for name in sources}}
    if kind == "quantiles":
        groups["source_quantiles"] = {name: values[:, None] + np.arange(-3, 4) for name, values in sources.items()}
    if kind == "amounts":
        groups["source_amounts"] = sources
    if kind in ("amounts", "probabilities"):
        world.series = (world.series > 11).astype(float)
        sources = {name: expit(values - 11).round(0 if kind == "amounts" else 3) for name, values in sources.items()}
    return world.config, *world.split(sources, **groups)


def with_absent_source(cases):
    def added(group):
        return {"s4b": np.full_like(group["s0"], np.nan), **group} if group else group

    groups = ("sources", "source_quantiles", "source_latest", "source_amounts")
    return replace(cases, **{name: added(getattr(cases, name)) for name in groups})


def assert_identical(found, expected, rows=slice(None)):
    for name, forecast in expected.items():
        assert_array_equal(found[name].point, forecast.point[rows], err_msg=name)
        if forecast.quantiles is not None:
            assert_array_equal(found[name].quantiles, forecast.quantiles[rows], err_msg=name)


KINDS = ["points", "quantiles", "probabilities", "amounts", "nowcast"]


@pytest.mark.parametrize("kind", KINDS)
def test_neither_an_absent_source_nor_the_rest_of_the_batch_changes_a_bit(kind):
    product, training, cases = ragged(kind)
    expected = run(product, training, cases)
    assert all(np.isfinite(forecast.point).mean() > 0.9 for forecast in expected.values())
    longer = replace(training, cases=with_absent_source(training.cases))
    assert_identical(run(product, longer, with_absent_source(cases)), expected)
    for rows in (slice(17, 18), slice(3, 140)):
        assert_identical(run(product, training, cases.rows(rows)), expected, rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [0, 3])
def test_with_next_to_no_training_the_default_is_the_plain_one(kind, rows):
    product, training, cases = ragged(kind)
    thin = replace(
        training, cases=training.cases.rows(slice(rows)), truth=training.truth[:rows], observed=training.observed[:rows]
    )
    forecasts = run(product, thin, cases)
    assert set(product.references_for("t")) <= set(forecasts)
    for name in forecasts.keys() & {"ridge_stack", "gbm_stack", "logistic", "climatology", "path_fitted_free"}:
        assert np.isnan(forecasts[name].point).all()
    if kind == "nowcast":
        assert_array_equal(forecasts["persistence"].point, cases.frame["latest_value"])
    elif kind != "quantiles" or not rows:
        assert_array_equal(forecasts["blend"].point, forecasts["equal_weight"].point)
        assert_allclose(forecasts["blend"].point, np.nanmean(list(cases.sources.values()), axis=0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_with_no_source_to_combine_only_the_observations_forecast(kind):
    product, training, cases = ragged(kind)
    forecasts = run(product, replace(training, cases=Cases(training.cases.frame)), Cases(cases.frame))
    assert {name for name, each in forecasts.items() if np.isfinite(each.point).any()} <= {"persistence", "climatology"}


@pytest.mark.filterwarnings("error")
def test_a_new_source_series_and_bucket_are_served_as_issued():
    product, training, cases = ragged("points")
    frame = cases.frame[:1].with_columns(series=pl.lit("new"), lead_bucket=pl.lit("new"))
    forecasts = run(product, training, Cases(frame, {"new": np.array([7.0])}))
    for name in forecasts.keys() - {"persistence", "climatology", "anchored"}:
        assert forecasts[name].point == pytest.approx([7], abs=0.5 if name.endswith(("stack", "blend")) else 1e-12), (
            name
        )


@pytest.mark.filterwarnings("error")
def test_perfect_sources_of_a_constant_stay_perfect():
    world = World()
    world.series[:] = 5
    sources = {"x": world.truth, "y": world.truth}
    for name, forecast in run(world.config, *world.split(sources, source_latest=sources)).items():
        assert_allclose(forecast.point, 5, err_msg=name)


def test_best_provider_is_the_best_present_source_of_the_bucket():
    world = World()
    early = np.where(world.issue % 7 == 0, np.nan, world.truth + world.noise(np.where(world.lead == 1, 0.5, 3)))
    steady = world.truth + world.noise()
    expected = np.where((world.lead == 1) & ~np.isnan(early), early, steady)
    assert_array_equal(world.forecast("best_provider", {"early": early, "steady": steady}).point, expected[world.test])


@pytest.mark.parametrize(
    ("name", "centre"), [("grounded_equal_weight", np.mean), ("median_grounded_equal_weight", np.median)]
)
def test_grounding_shrinks_a_buckets_error_toward_that_of_all_leads(name, centre):
    world = World(100)
    errors = world.lead / 10 + world.random.exponential(size=world.count)
    known = world.valid <= world.origin
    usual, removed = centre(errors[known]), {}
    for lead in LEADS:
        own = errors[known & (world.lead == lead)]
        removed[lead] = (len(own) * centre(own) + 48 * usual) / (len(own) + 48)
    expected = world.truth + errors - [removed[lead] for lead in world.lead]
    assert_allclose(world.forecast(name, {"x": world.truth + errors}).point, expected[world.test])


@pytest.mark.parametrize(("rows", "left"), [(23, 2), (24, 0)])
def test_grounding_needs_24_rows(rows, left):
    world = World()
    source = np.where((np.arange(world.count) < rows) | world.test, world.truth + 2, np.nan)
    assert world.error("grounded_equal_weight", {"x": source}) == pytest.approx(left)


@pytest.mark.parametrize("name", ["grounded_equal_weight", "ewma_grounded"])
def test_corrections_are_per_series_unless_pooled(name):
    apart, pooled = World(series=("a", "b")), World(series=("a", "b"), backtest={"pool_series": True})
    opposite = {"x": apart.truth + np.where(apart.code, 2, -2)}
    newcomer = {"x": np.where((apart.code == 0) | apart.test, apart.truth + 2, np.nan)}
    assert [apart.error(name, opposite), pooled.error(name, opposite)] == pytest.approx([0, 2], abs=1e-9)
    assert [apart.error(name, newcomer), pooled.error(name, newcomer)] == pytest.approx([1, 0], abs=1e-9)


def test_median_and_trimmed_mean_equal_numpy_and_scipy():
    world = World(5)
    values = world.random.normal(size=(10, world.count))
    world.origin, world.test = 0, world.issue >= 0
    sources = {f"s{number}": row for number, row in enumerate(values)}
    assert_allclose(world.forecast("median", sources).point, np.median(values, axis=0))
    assert_allclose(world.forecast("trimmed_mean", sources).point, trim_mean(values, 0.2))


def test_inverse_mse_weights_by_inverse_variance():
    world = World(3000)
    good, bad = world.truth + world.noise(1), world.truth + world.noise(2)
    found = world.forecast("inverse_mse", {"good": good, "bad": bad}).point
    assert np.polyfit((bad - good)[world.test], found - good[world.test], 1)[0] == pytest.approx(0.2, abs=0.02)


def test_online_experts_follow_the_source_that_is_good_now_and_do_not_punish_absence():
    world = World(2000)
    turned, away = world.issue > 1200, (world.issue > 1000) & ~world.test
    was, now = (world.truth + world.noise(np.where(turned, *sizes)) for sizes in ((3, 0.3), (0.3, 3)))
    assert world.error("online_experts", {"was": was, "now": now}) < 0.35
    back = np.where(away, np.nan, world.truth + world.noise(0.3))
    assert world.error("online_experts", {"back": back, "poor": world.truth + world.noise(3)}) < 0.35


def test_ewma_follows_a_bias_that_changed_and_varies_with_the_hour():
    world = World(5000)
    source = {"x": world.truth + np.where(world.issue > 2400, 2 * np.cos(2 * np.pi * world.valid / 24), -3)}
    assert world.error("ewma_grounded", source) < 0.15
    assert world.error("grounded_equal_weight", source) > 1.5


def test_climatology_finds_the_daily_cycle_and_damping_leans_on_it_only_where_the_sources_are_poor():
    world = World(2000)
    cycle = 10 + 4 * np.sin(2 * np.pi * world.periods / 24) + np.cos(4 * np.pi * world.periods / 24)
    world.series = cycle + world.random.normal(size=world.series.shape)
    assert_allclose(world.forecast("climatology", {}).point, cycle[world.valid][world.test], atol=0.5)
    source = world.truth + world.noise(np.where(world.lead == 24, 8, 0.01))
    errors = np.abs(world.forecast("damped_grounded_equal_weight", {"x": source}).point - world.truth[world.test])
    assert errors[world.lead[world.test] == 24].mean() < 0.95
    assert errors[world.lead[world.test] == 1].mean() < 0.03


def test_climatology_learns_the_year_from_a_year_but_not_from_a_few_weeks_trend():
    long, short = World(500, frequency="day"), World(40, frequency="day")
    long.series[:] = 10 + 8 * np.cos(2 * np.pi * long.periods / 365.25)
    short.series[:] = short.periods
    assert long.error("climatology", {}) < 0.1
    assert_allclose(short.forecast("climatology", {}).point, short.origin / 2)


def test_anchored_carries_a_lasting_error_forward_and_abstains_without_one():
    world = World(2000)
    drift = np.convolve(world.random.normal(size=len(world.periods)), 0.9 ** np.arange(60))[: len(world.periods)]
    forecast = world.series[0] + drift
    sources, latest = {"x": forecast[world.valid]}, {"x": forecast[world.issue]}
    errors = world.forecast("anchored", sources, source_latest=latest).point - world.truth[world.test]
    assert errors[world.lead[world.test] == 1].std() == pytest.approx(1, abs=0.1)
    assert np.isnan(world.forecast("anchored", sources).point).all()


@pytest.mark.parametrize("name", ["ridge_stack", "gbm_stack"])
def test_stacks_learn_which_source_to_trust_at_series_of_any_size(name):
    world = World(series=("small", "large"))
    size = np.where(world.code, 1000, 1)
    world.series[1] *= 1000
    sources = {"good": world.truth + size * world.noise(0.3), "bad": world.truth + size * world.noise(3)}
    errors = np.abs(world.forecast(name, sources).point - world.truth[world.test]) / size[world.test]
    assert max(errors[world.code[world.test] == code].mean() for code in (0, 1)) < 0.4  # the plain mean has 1.2


def test_blend_is_the_mean_of_its_members():
    forecasts = run(*ragged("points"), only="blend")
    assert_allclose(forecasts.pop("blend").point, np.mean([each.point for each in forecasts.values()], axis=0))
    assert set(forecasts) == {"ewma_grounded", "ridge_stack", "gbm_stack"}


def test_quantile_sources_are_combined_level_by_level():
    product, training, cases = ragged("quantiles")
    given = np.array(list(cases.source_quantiles.values()))
    mean, median = np.nanmean(given, axis=0), np.nanmedian(given, axis=0)
    for name, expected in {"equal_weight": mean, "median": median, "blend": (mean + median) / 2}.items():
        assert_allclose(run(product, training, cases, only=name)[name].quantiles, expected, atol=1e-12)


def test_a_band_lies_around_the_point_when_only_some_sources_give_quantiles():
    world = World(10)
    quantiles = {"x": np.tile(np.arange(-3.0, 4), (world.count, 1))}
    sources = {"x": np.zeros(world.count), "y": np.full(world.count, 20.0)}
    assert_allclose(world.forecast("equal_weight", sources, source_quantiles=quantiles).quantiles[0], np.arange(7, 14))


def events(world):
    """Makes the truth an event, and returns each case's true probability."""
    chance = expit(world.random.normal(-1, 1.2, world.series.shape))
    world.series = (world.random.random(chance.shape) < chance).astype(float)
    return chance[world.code, world.valid]


@pytest.mark.parametrize("name", ["logistic", "logistic_stack", "blend"])
def test_recalibration_recovers_the_probability_from_a_distorted_one_or_from_amounts(name):
    world = World(6000, **EVENT)
    chance = events(world)
    distorted = world.forecast(name, {"x": expit(0.5 * logit(chance) + 1)}).point
    amount = np.maximum(logit(chance) + 4, 0) ** 2
    from_amount = world.forecast(name, {"x": (amount > 0).astype(float)}, source_amounts={"x": amount}).point
    for found in (distorted, from_amount):
        assert np.abs(found - chance[world.test]).mean() < 0.04


def test_recalibration_abstains_until_it_has_seen_both_outcomes():
    world = World(**EVENT)
    world.series[:] = 0
    assert np.isnan(world.forecast("logistic", {"x": np.full(world.count, 0.1)}).point).all()


def test_fixed_constructions_follow_their_formulas():
    world = World(50, **NOWCAST)
    path, at_latest = world.noise(), world.noise()
    forecasts = run(world.config, *world.split({"x": path}, source_latest={"x": at_latest}))
    residual, hours = world.series[0, world.issue] - at_latest, world.lead / 12
    shares = {"path": 0, "path_shifted": 1} | {
        f"path_anchored_{label}": np.exp(-hours / tau)
        for label, tau in {"15min": 0.25, "30min": 0.5, "1h": 1, "3h": 3}.items()
    }
    for name, share in shares.items():
        assert_allclose(forecasts[name].point, (path + share * residual)[world.test], err_msg=name)


def test_fitted_shares_are_free_or_fall_within_zero_and_one():
    world = World(**NOWCAST)
    residual, true_share = world.noise(), np.select([world.lead == 1, world.lead == 6], [1.3, 0.4], 0.7)
    path, latest = world.truth - true_share * residual, {"x": world.series[0, world.issue] - residual}
    for name, shares in {"path_fitted_free": [1.3, 0.4, 0.7], "path_fitted_falling": [1, 0.4, 0.4]}.items():
        found = (world.forecast(name, {"x": path}, source_latest=latest).point - path[world.test]) / residual[
            world.test
        ]
        assert_allclose(found[:3], shares)


def test_with_no_source_the_path_is_the_usual_day():
    world = World(288 * 5, **NOWCAST)
    world.series[:] = 10 + 4 * np.sin(2 * np.pi * world.periods / 288)
    assert world.error("path", {}) < 0.1
    assert world.error("path_shifted", {}) < world.error("persistence", {}) / 10


def test_a_construction_abstains_rather_than_stand_in_for_another():
    world = World(50, **NOWCAST)
    forecasts = run(world.config, *world.split({"x": world.noise()}))
    assert {name for name, each in forecasts.items() if np.isfinite(each.point).any()} == {"persistence", "path"}


def test_a_long_archive_is_thinned_evenly_over_leads_and_time():
    world = World(10_000)
    training, _ = world.split({"x": world.truth})
    frame = sampled(training, 2000).cases.frame
    assert frame.height == 2000
    assert frame["lead"].value_counts()["count"].min() > 600
    assert frame["issue_time"].diff().max() < timedelta(days=1)


def test_a_hole_in_the_usual_day_costs_the_fitted_constructions_only_those_cases():
    world = World(288 * 5, **NOWCAST)
    training, cases = world.split({})
    holed = replace(training, observed=training.observed.filter(pl.col("time").dt.hour() != 5))
    forecasts = run(world.config, holed, cases)
    abstains = np.isnan(forecasts["path_shifted"].point)
    assert 0 < abstains.mean() < 0.25
    assert_array_equal(np.isnan(forecasts["path_fitted_free"].point), abstains)
