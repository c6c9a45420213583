"""How a product is operated. Nothing here changes a result, so nothing here is fingerprinted."""

from pydantic import Field

from forecast_assets.core.config.base import Count, EnvironmentVariable, Section


class Compute(Section):
    workers: Count | None = Field(None, ge=1, description="Local processes that fit models. Default: one per core.")
    dask: str | None = Field(None, description="The address of a dask.distributed scheduler to fit on instead.")


class Database(Section):
    url_env: EnvironmentVariable = Field(description="The environment variable that holds the SQLAlchemy URL.")
    schema_name: str | None = Field(None, alias="schema", description="An existing schema to put the tables in.")


class Publish(Section):
    sql: Database = Field(description="The database that gets the forecasts, totals, orders and track record.")


class Webhook(Section):
    url: str = Field(pattern=r"^https?://", description="Where events are posted.")
    secret_env: EnvironmentVariable = Field(description="The environment variable that holds the signing secret.")
