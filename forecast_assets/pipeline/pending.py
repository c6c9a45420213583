"""Which partitions are waiting to be run. Finding out reads the inputs and writes nothing."""

from datetime import UTC, datetime

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import TICK
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import Inputs
from forecast_assets.pipeline.ingestion.ingest import Ingested, preview
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.partitions import Partition, between, last_complete
from forecast_assets.pipeline.run_record import last_run
from forecast_assets.planning.orders.stock import STOCK, read_stock
from forecast_assets.planning.stored import kept
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product


def last_ended(product: Product) -> Partition:
    """The last partition whose cutoff has passed on the clock."""
    return Partition.numbered(product.config, Partition.at(product.config, datetime.now(UTC)).index - 1)


def latest_partition(product: Product, ingested: Ingested) -> Partition:
    """What a run takes when it is given no date. A hold shows on the partition that it keeps waiting."""
    config, head = product.config, Ledger(product.store).head()
    last = last_complete(config, ingested.manifest)
    if head is None:
        return last
    waiting = [min(Partition.at(config, head), last_ended(product))] if ingested.hold else []
    return max(last, Partition.at(config, head - TICK), *waiting)


def _has_new_stock(product: Product, ingested: Ingested, head: datetime) -> bool:
    config = product.config
    if not (config.orders and config.orders.stock):
        return False
    keys, attributes = ingested.panels.census, Inputs(product).attributes()
    ids, renamed = ingested.manifest.id_columns, ingested.manifest.memory.mapped
    stock = read_stock(config, product.root, ids, keys, attributes, renamed).rows
    return (used := kept(product.store, head, STOCK.name)) is None or not used.equals(stock)


def pending_partitions(product: Product) -> list[Partition]:
    """From the one after the ledger's head to the last complete one. With no decision yet, only that last one.

    The head itself is pending if its inputs have changed, if its run failed after the decision, or if a complaint
    about the files has to be cleared.
    """
    config, ledger, ingested = product.config, Ledger(product.store), preview(product)
    last = latest_partition(product, ingested)
    if not DESIGNS[config.kind].issues_at_cutoffs:  # forecasts can still be issued until the cutoff
        last = min(last, last_ended(product))
    if (head := ledger.head()) is None or ingested.hold:
        return [last]
    if last.cutoff > head:
        return between(config, Partition.at(config, head), last)
    decided, record = Partition.at(config, head - TICK), last_run(product.store)
    is_due = (
        hold_of(product)
        or (record and (record.refused or (record.outcome, record.last_partition) == ("failed", decided.key)))
        or _has_new_stock(product, ingested, head)
        or Lineup(product, ingested.panels, head).outdates(ledger.decisions()[head])
    )
    return [decided] if is_due else []
