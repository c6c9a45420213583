"""The three leakage defences that run on a product's own data and methods."""

import time
from collections.abc import Sequence

from pydantic import BaseModel

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.invariants import feature_faults
from forecast_assets.backtest.sentinel import run_sentinel
from forecast_assets.panel.panel import Stored


class Audit(BaseModel):
    """Each defence's list holds one sentence per fault."""

    fold_invariants: tuple[str, ...] = ()
    feature_audit: tuple[str, ...] = ()
    poisoning_sentinel: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()  # the methods that forecast some of the sentinel's sample
    seconds: float = 0

    @property
    def faults(self) -> tuple[str, ...]:
        return self.fold_invariants + self.feature_audit + self.poisoning_sentinel


def audit(backtests: Sequence[Backtest], stored: Stored) -> Audit:
    started = time.perf_counter()
    findings = [run_sentinel(backtest, stored) for backtest in backtests]
    checked = [(each.design, each.plan[-min(2, len(each.plan))]) for each in backtests]
    return Audit(
        fold_invariants=tuple(fault for design, fold in checked for fault in design.violations(fold)),
        feature_audit=tuple(
            fault for design, fold in checked for fault in feature_faults(design.cases(fold), design.panel.vintages)
        ),
        poisoning_sentinel=tuple(
            f"{method} leaks, or is not deterministic: its forecasts changed when values that were not yet known "
            f"were poisoned ({finding.sample})"
            for finding in findings
            for method in finding.leaking
        ),
        samples=tuple(finding.sample for finding in findings),
        covered=tuple(sorted({method for finding in findings for method in finding.covered})),
        seconds=round(time.perf_counter() - started, 2),
    )
