"""Pins, rollbacks, adjustments and pruning as jobs, so that an operator never has to leave the UI."""

from collections.abc import Callable, Iterable
from typing import Any

from dagster import Config, Failure, JobDefinition, OpExecutionContext, in_process_executor, job, op
from pydantic import Field

from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.orchestration.adjusting import Request, carry_out
from forecast_assets.orchestration.following import follow
from forecast_assets.orchestration.instance import leased
from forecast_assets.orchestration.records import prefix_of
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.words.changes import what_changed
from forecast_assets.serving import retention
from forecast_assets.store.project import Product, Project

_Action = Callable[[OpExecutionContext, Product, Any], str]


class Unpin(Config):
    reason: str = Field(description="Why. It goes into the approval log.")
    series: str | None = Field(None, description="Default: every series.")
    variable: str | None = Field(None, description="Default: every variable.")
    lead_bucket: str | None = Field(None, description="Default: every lead bucket.")

    def scope(self) -> Scope:
        return Scope(series=self.series, variable=self.variable, lead_bucket=self.lead_bucket)


class NewPin(Unpin):
    method: str = Field(description="The method to serve.")


class Rollback(Config):
    reason: str = Field(description="Why. It goes into the approval log.")
    to: str | None = Field(None, description="An approved release. Default: the one before this.")
    lift: bool = Field(False, description="End the rollback, and serve what the policy selects.")


class Adjust(Config):
    reason: str = Field(description="Why. It shows beside the numbers.")
    author: str = Field(description="Who makes it.")
    to: float | None = Field(None, description="Set each period's forecast to this.")
    by: str | None = Field(None, description="Move each period's forecast, as in 20% or -50.")
    file: str | None = Field(None, description="A workbook with cells typed over, relative to the project.")
    lift: bool = Field(False, description="End the adjustments that match the other keys.")
    series: str | None = Field(None, description="One series.")
    total: list[str] | None = Field(None, description="COLUMN=VALUE for each of a total's columns, or `all`.")
    variable: str | None = Field(None, description="Needed where there are several.")
    period: str | None = Field(None, description="The period, or the first of a range.")
    through: str | None = Field(None, description="The last period of a range.")
    number: int | None = Field(None, description="With `lift`: the adjustment's number.")


class Prune(Config):
    dry_run: bool = Field(True, description="Only list what would be deleted.")


def _handed_on(context: OpExecutionContext, product: Product, changes: Iterable[str]) -> str:
    context.log.info("\n".join(changes))
    for event in follow(product):
        context.log_event(event)
    return f"The results in {product.output} are up to date."


def _pin(context: OpExecutionContext, product: Product, config: NewPin) -> str:
    """Serve a method whatever the evidence says, until it is unpinned."""
    entry = by_hand.pin(product, config.scope(), config.method, config.reason)
    return _handed_on(context, product, what_changed(product, entry))


def _unpin(context: OpExecutionContext, product: Product, config: Unpin) -> str:
    """Hand pinned slices back to the policy."""
    return _handed_on(context, product, what_changed(product, by_hand.unpin(product, config.scope(), config.reason)))


def _rollback(context: OpExecutionContext, product: Product, config: Rollback) -> str:
    """Serve an earlier release until the rollback is lifted, or lift it."""
    entry = by_hand.lift(product, config.reason) if config.lift else by_hand.rollback(product, config.reason, config.to)
    return _handed_on(context, product, what_changed(product, entry))


def _adjust(context: OpExecutionContext, product: Product, config: Adjust) -> str:
    """Set or move the demand forecast of a series or a total, until its period is over."""
    request = Request(**config.model_dump(exclude={"file"}), file=product.root / config.file if config.file else None)
    return _handed_on(context, product, carry_out(product, request))


def _prune(context: OpExecutionContext, product: Product, config: Prune) -> str:
    """Verify the store, then delete the evaluations that nothing needs."""
    verification = retention.prune(product, dry_run=config.dry_run)
    if verification.suspended:
        raise Failure(verification.describe())
    return verification.describe()


def _job(project: Project, name: str, action: _Action, settings: type[Config]) -> JobDefinition:
    verb = action.__name__.lstrip("_")

    @op(
        name=f"{prefix_of(name)}__{verb}",
        config_schema=settings.to_config_schema().as_field(),
        description=action.__doc__,
    )
    def act(context: OpExecutionContext) -> None:
        try:
            with leased(context.instance, context.run.run_id):
                context.log.info(action(context, project.product(name), settings(**context.op_config)))
        except ForecastAssetsError as error:
            raise Failure(str(error)) from None

    @job(name=f"{prefix_of(name)}_{verb}", description=action.__doc__, executor_def=in_process_executor)
    def operator_job() -> None:
        act()

    return operator_job


def operator_jobs(project: Project, name: str) -> list[JobDefinition]:
    actions: dict[_Action, type[Config]] = {
        _pin: NewPin,
        _unpin: Unpin,
        _rollback: Rollback,
        _adjust: Adjust,
        _prune: Prune,
    }
    return [_job(project, name, action, settings) for action, settings in actions.items()]
