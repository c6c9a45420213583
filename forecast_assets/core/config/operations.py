"""How a product is operated. Nothing here changes a result, so nothing here is fingerprinted."""

from pydantic import Field

from forecast_assets.core.config.base import Count, Section


class Compute(Section):
    workers: Count | None = Field(None, ge=1, description="Local processes that fit models. Default: one per core.")
    dask: str | None = Field(None, description="The address of a dask.distributed scheduler to fit on instead.")


class Webhook(Section):
    url: str = Field(pattern=r"^https?://", description="Where events are posted.")
    secret_env: str = Field(description="The environment variable that holds the signing secret.")
