import pytest

from shieldwall.progress import Progress


@pytest.fixture
def line_after(monkeypatch, capsys):
    """Lets so many seconds pass, advances, and returns the line that was logged."""
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def advance(progress, seconds, amount):
        now[0] += seconds
        progress.advance(amount)
        return capsys.readouterr().err.strip()

    return advance


def test_time_left_is_not_given_until_it_is_known(line_after):
    progress = Progress("Work", 10)
    assert line_after(progress, 40, 1) == "Work: 10% done"
    assert line_after(progress, 40, 1) == "Work: 20% done, about 0:05:20 left"


def test_time_left_ignores_unpaced_work_and_stays_within_the_budget(line_after):
    progress = Progress("Work", 100, seconds=600)
    with progress.unpaced():
        line_after(progress, 1, 4)
        assert line_after(progress, 39, 16) == "Work: 20% done, up to 0:09:20 left"
    line_after(progress, 10, 5)
    assert line_after(progress, 32, 16) == "Work: 41% done, about 0:01:58 left"
    assert line_after(progress, 218, 1) == "Work: 42% done, up to 0:05:00 left"
    assert line_after(progress, 301, 1) == "Work: 43% done, over the time budget"
