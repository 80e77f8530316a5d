"""Creation of the delivery channels for --email-to and --publish."""

from collections.abc import Callable, Sequence

from reportgen.delivery.channel import Channel
from reportgen.environment import Environment
from reportgen.errors import OptionError
from reportgen.settings import Settings
lazy from reportgen.delivery.chat import CHAT_SERVICES, ChatChannel
lazy from reportgen.delivery.confluence import create_confluence_channel
lazy from reportgen.delivery.mediawiki import MediaWikiChannel
lazy from reportgen.delivery.smtp import EmailChannel
lazy from reportgen.delivery.wiki import WikiChannel


def create_channels(settings: Settings) -> list[Channel]:
    """Return the channels for `settings` in delivery order: wikis, then chat, which links to them, then email."""
    environment = Environment(settings.variables)
    email_channels: list[Channel] = [EmailChannel(settings.email_to, environment)] if settings.email_to else []
    publish_channels = _create_publish_channels(settings.publish, environment) if settings.publish else []
    return publish_channels + email_channels


def _create_publish_channels(targets: Sequence[str], environment: Environment) -> list[Channel]:
    """Return a channel for each distinct target in `targets`, which have the form SERVICE or SERVICE:PAGE."""
    # Local, so that the HTTP libraries are imported only with --publish.
    wiki_factories: dict[str, Callable[[str, str, Environment], WikiChannel]] = {
        "confluence": create_confluence_channel,
        "mediawiki": MediaWikiChannel,
    }
    parsed_targets = dict.fromkeys(map(_parse_target, targets))
    for service, page in parsed_targets:
        is_supported = service in wiki_factories or (service in CHAT_SERVICES and not page)
        if not (is_supported and page.isprintable()):
            # The message omits the target, which may be a secret webhook URL.
            raise OptionError(
                "--publish takes confluence:SPACE/Title, mediawiki:Title, slack or teams. "
                "Set URLs in environment variables."
            )
    wikis = [
        wiki_factories[service](f"{service}:{page}", page, environment)
        for service, page in parsed_targets
        if service in wiki_factories
    ]
    chats = [ChatChannel(service, environment, wikis) for service, _ in parsed_targets if service in CHAT_SERVICES]
    return [*wikis, *chats]


def _parse_target(target: str) -> tuple[str, str]:
    service, _, page = target.partition(":")
    return service.strip().lower(), page.strip()
