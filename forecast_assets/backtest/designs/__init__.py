"""Where each kind of product gets its cases and its folds."""

from forecast_assets.backtest.designs.base import Design
from forecast_assets.backtest.designs.demand import DemandDesign
from forecast_assets.backtest.designs.issues import NowcastDesign, SourcesDesign

DESIGNS: dict[str, type[Design]] = {"demand": DemandDesign, "sources": SourcesDesign, "nowcast": NowcastDesign}
