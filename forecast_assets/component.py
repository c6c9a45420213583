"""A product as a Dagster component, which a `dg` project declares in a `defs.yaml`."""

import dagster
from pydantic import BaseModel

from forecast_assets.orchestration.build import declared_definitions
from forecast_assets.store.project import Project


class _Attributes(BaseModel, extra="allow"):
    """The keys of a product's config. They are checked when it is built, so that a mistake stops only that product."""


class ForecastProduct(dagster.Component):
    """A forecast-assets product, with its assets, checks, jobs, sensor and schedules.

    Its attributes are the keys of a product's config, and its name is that of its folder.
    """

    @classmethod
    def get_model_cls(cls) -> type[BaseModel]:
        return _Attributes

    def build_defs(self, context: dagster.ComponentLoadContext) -> dagster.Definitions:
        return declared_definitions(Project(context.project_root), context.path / "defs.yaml")
