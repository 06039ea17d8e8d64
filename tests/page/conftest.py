import pytest

from tests.support.jaeger import BROWSER_FLAGS
from tests.support.programs import require


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=require("chromium"), args=BROWSER_FLAGS)
        yield launched
        launched.close()
