import io

import pytest

from gpmonitor.utils import progress


@pytest.mark.parametrize(("is_terminal", "delay_seconds"), [(True, 0), (True, 60), (False, 0)])
def test_bar_appears_only_on_terminal_after_delay(is_terminal, delay_seconds, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", delay_seconds)
    assert list(progress.track_progress([1, 2], "Refitting [/b]")) == [1, 2]
    if is_terminal and not delay_seconds:
        assert "Refitting [/b]" in stream.getvalue()
        assert "50%" in stream.getvalue()
    else:
        assert not stream.getvalue()
