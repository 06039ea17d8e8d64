import pytest

from tests.support.jobs import starting_jobs

pytest.register_assert_rewrite("tests.harmless.comparison")


@pytest.fixture
def jobs(tmp_path):
    with starting_jobs(tmp_path) as start:
        yield start
