"""Groups several writes of a host's SQL storage into one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def run_in_one_transaction(scoped_session: Any) -> Iterator[None]:
    """Defer this thread's commits on a SQLAlchemy `scoped_session` until the block ends."""
    previous = scoped_session()
    with previous.get_bind().begin() as connection:
        # A session that joins an open transaction does not commit it.
        scoped_session.registry.set(scoped_session.session_factory(bind=connection))
        try:
            yield
        finally:
            scoped_session.registry.set(previous)
