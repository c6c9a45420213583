"""What every step is given: a product and some of its partitions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forecast_assets.pipeline.partitions import Partition
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product

Figures = Iterator[tuple[Partition, Mapping[str, Any]]]  # what a step says of each partition that it has done


@dataclass(frozen=True)
class Run:
    product: Product
    partitions: Sequence[Partition]  # in order
    progress: bool = False  # whether long fits show a bar
    ingested: bool = False  # whether the inputs have just been read, to find these partitions
    following: bool = False  # whether it only follows a person's ledger entry, and so reads no input


class Ledgers:
    """A product's real ledger, and the replay ledger that takes the dates before its first decision."""

    def __init__(self, product: Product) -> None:
        self.real, self.replay = Ledger(product.store), Ledger(product.store, replay=True)

    def of(self, partition: Partition) -> Ledger:
        return self.replay if partition.cutoff < min(self.real.decisions(), default=partition.cutoff) else self.real
