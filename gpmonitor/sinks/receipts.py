"""Tracks which targets of an Apprise URL, such as mail recipients, have accepted a message."""

from dataclasses import dataclass, field
from typing import Any

from apprise.plugins.email import NotifyEmail

from gpmonitor.utils.redaction import hash_text


@dataclass
class TargetReceipts:
    """Replaces Apprise's own delivery tracking, which lasts for one `notify` call only.

    Attributes:
        salt: The URL. Targets can be addresses or tokens, so only salted hashes are stored.
        accepted: A "<target hash> <part index>" for each part of the message that a target has.
        allowed_targets: The target hashes that may receive the message, or None for all.
        has_deferred_targets: Whether a target was skipped because of `allowed_targets`.
    """

    salt: str = field(repr=False)
    accepted: set[str]
    allowed_targets: set[str] | None = None
    has_deferred_targets: bool = False

    def get_accepted_targets(self) -> set[str]:
        return {receipt.split()[0] for receipt in self.accepted}

    def attach_plugin(self, plugin: Any) -> None:
        """Override the two methods through which `plugin` tracks its targets."""

        def format_receipt(key: object, per_message: bool) -> str:
            part_index, target = plugin._slot(key, per_message)
            return f"{hash_text(self.salt + repr(target), 16)} {part_index}"

        def is_delivered(key: object, per_message: bool = False) -> bool:
            if not _is_target(key):
                return False
            if (receipt := format_receipt(key, per_message)) in self.accepted:
                return True
            if self.allowed_targets is None or receipt.split()[0] in self.allowed_targets:
                return False
            self.has_deferred_targets = True
            return True

        def mark_delivered(key: object, per_message: bool = False) -> None:
            if _is_target(key):
                self.accepted.add(format_receipt(key, per_message))

        plugin.is_delivered, plugin.mark_delivered = is_delivered, mark_delivered
        if isinstance(plugin, NotifyEmail):
            _convert_copies_to_targets(plugin)


def _is_target(key: object) -> bool:
    """Apprise also tracks "all targets have this part", under a bare sentinel object."""
    return type(key) is not object


def _convert_copies_to_targets(plugin: Any) -> None:
    """Apprise fails a whole mail if one cc or bcc address is rejected, though the others got it."""
    copies = (plugin.cc | plugin.bcc) - {address for _, address in plugin.targets}
    plugin.targets += [(plugin.names.get(address, False), address) for address in sorted(copies)]
    plugin.cc, plugin.bcc = set(), set()
