"""A product's sensor, ticked by hand."""

import dagster as dg

from forecast_assets.orchestration.instance import PRODUCT_TAG


class Sensor:
    def __init__(self, definitions, name, instance):
        self.repository, self.name, self.instance, self.cursor = definitions.get_repository_def(), name, instance, None

    def tick(self):
        context = dg.build_sensor_context(self.instance, self.cursor, repository_def=self.repository)
        result = self.repository.get_sensor_def(f"{self.name}_files").evaluate_tick(context)
        self.cursor = result.cursor
        return result.run_requests

    def run(self):
        """Carry out what the next two ticks request. Gives its partition, and whether it succeeded."""
        [request] = self.tick() or self.tick()
        tags = {**request.tags, "dagster/run_key": request.run_key}
        job = self.repository.get_job(f"{self.name}_run")
        result = job.execute_in_process(instance=self.instance, tags=tags, raise_on_error=False)
        return request.partition_key, result.success

    def add_run(self, status, tags):
        run = dg.DagsterRun(
            f"{self.name}_run", status=dg.DagsterRunStatus[status], tags={**tags, PRODUCT_TAG: self.name}
        )
        return self.instance.add_run(run)
