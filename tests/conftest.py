import pytest

from tests.support.jobs import starting_jobs


@pytest.fixture
def jobs(tmp_path):
    with starting_jobs(tmp_path) as start:
        yield start
