"""The protocol of a delivery channel, and the rule for when a report is sent."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from reportgen.settings import Settings
lazy from reportgen.renderers.message import Message

# A delivery is "sending" from just before its final step. Once the server has the whole message, it is "unconfirmed"
# until the server responds, which it may never do.
type DeliveryStatus = Literal["sending", "unconfirmed", "delivered", "rejected"]
# Called with the recipients whose status has changed, and their new status.
type DeliveryCallback = Callable[[Sequence[str], DeliveryStatus], None]


class Channel(Protocol):
    """A destination for reports."""

    # The word in a batch's summary after a delivery, such as "mailed".
    success_verb: str
    # Email and chat send a message for each event. A wiki only shows the latest report.
    sends_notifications: bool

    @property
    def recipients(self) -> Sequence[str]:
        """The email addresses or --publish targets that this channel is configured for."""

    def validate_configuration(self) -> None:
        """Raise OptionError if a setting is invalid. This makes no connection, so it can precede the evaluation."""

    def send(self, message: Message, recipients: Sequence[str], on_delivery: DeliveryCallback) -> None:
        """Deliver `message` at most once to each of `recipients`, and report each status to `on_delivery`."""


def should_send(channel: Channel, settings: Settings, has_problem: bool) -> bool:
    """Return whether `channel` gets a report, given `has_problem` and --email-when. A wiki gets every report."""
    return has_problem or settings.email_when == "always" or not channel.sends_notifications
