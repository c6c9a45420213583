import pytest

from forecast_assets_tests import buckets


@pytest.fixture(scope="session")
def port():
    """Of a server with a bucket, which takes seconds to start."""
    with buckets.seaweedfs() as port:
        yield port
