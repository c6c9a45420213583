"""What is implausible about new data, given what the store holds. Each reason is a sentence that names the series."""

from forecast_assets.panel.doubts.comparison import Comparison
from forecast_assets.panel.doubts.garbled import (
    doubled_lines,
    fractions,
    misplaced_values,
    repeated_period,
    shifted_periods,
)
from forecast_assets.panel.doubts.history import (
    cut_short,
    last_years_dates,
    lost_rows,
    misdated_file,
    rewritten_periods,
    rewritten_series,
)
from forecast_assets.panel.doubts.new_periods import (
    missing_seller,
    skipped_days,
    skipped_periods,
    thin_periods,
)
from forecast_assets.panel.doubts.parts import missing_part
from forecast_assets.panel.doubts.renames import renamed_ids
from forecast_assets.panel.doubts.units import other_units

_RULES = (
    *(cut_short, rewritten_series, rewritten_periods, lost_rows, last_years_dates),
    *(skipped_periods, skipped_days, thin_periods, other_units),
)
# Most faults above would also set off one of these, which would then misname it.
_FINER_RULES = (
    *(doubled_lines, shifted_periods, repeated_period, misdated_file),
    *(fractions, misplaced_values, missing_seller, missing_part),
)


def doubts(variable: Comparison) -> list[str]:
    plain = [reason for rule in _RULES for reason in rule(variable)]
    return plain or [reason for rule in _FINER_RULES for reason in rule(variable)]


__all__ = ["Comparison", "doubts", "renamed_ids"]
