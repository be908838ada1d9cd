import pytest

from gpmonitor.storage.journal import Journal


@pytest.fixture
def journal_path(tmp_path):
    """A path that needs quoting in a URI."""
    directory = tmp_path / "a?b #1"
    directory.mkdir()
    return directory / "gpmonitor.db"


@pytest.fixture
def store(journal_path):
    return Journal(journal_path).open_campaign("ab", "screen", "optuna")
