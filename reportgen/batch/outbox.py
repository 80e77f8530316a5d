"""The transactional outbox: a message is stored before it is sent, and removed once it has been delivered."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from msgspec import UNSET

from reportgen.batch.builder import compute_digest
from reportgen.batch.config import INDEX_PAGE, Job
from reportgen.batch.state import STALE_INPUT_PREFIX, UNREADABLE_RECORD_FAILURE, PendingMessage, ReportState
from reportgen.batch.status import summarize_result
from reportgen.delivery.channel import Channel, DeliveryStatus, should_send
from reportgen.delivery.registry import create_channels
from reportgen.environment import get_current_time
from reportgen.errors import ReportgenError, SendError, WriteError
from reportgen.renderers.content import ReportContent
from reportgen.renderers.message import Message, Notification
lazy from reportgen.delivery.smtp import EmailChannel
lazy from reportgen.delivery.wiki import WikiChannel

type ContentLoader = Callable[[], ReportContent]


class Outbox:
    """The pending messages of `job`, which are held in `state`. `save_state` persists it after each delivery step."""

    def __init__(self, job: Job, state: ReportState, save_state: Callable[[], None]) -> None:
        self._job = job
        self._state = state
        self._save_state = save_state
        self.channels = create_channels(job.settings)

    def enqueue_report(self) -> None:
        """Add the latest build for each recipient who should get it and for whom it has not been enqueued."""
        state = self._state
        if not state.builds:
            return
        status, build = state.latest_status, state.builds[-1]
        keys_by_recipient = {}
        for channel in self.channels:
            if not should_send(channel, self._job.settings, bool(status.attention_reasons)):
                continue
            for recipient in channel.recipients:
                digest = compute_digest(recipient)
                # A wiki gets every build, even one with an unchanged result, so its key includes the page name.
                key = digest if channel.sends_notifications else compute_digest(recipient, build.page_name)
                keys_by_recipient[digest] = key
        digests = [digest for digest, key in keys_by_recipient.items() if key not in state.enqueued_report_keys]
        if not digests:
            return
        state.enqueued_report_keys += [keys_by_recipient[digest] for digest in digests]
        text = summarize_result(build, status)
        state.outbox.append(
            PendingMessage(
                "report", build.day, text, digests, attention_reasons=status.attention_reasons, revision=state.revision
            )
        )

    def enqueue_staged_alert(self, input_digest: str | None) -> None:
        """Add the alert of a build that did not finish, unless its input is `input_digest` and so is built again."""
        state, alert = self._state, self._state.staged_alert
        if not alert or alert.input_digest == input_digest:
            return
        channels = [channel for channel in self.channels if channel.sends_notifications]
        if digests := [compute_digest(recipient) for channel in channels for recipient in channel.recipients]:
            # No build has the revision -1, so the alert is sent as text, without a report.
            state.outbox.append(
                PendingMessage(
                    "report", alert.day, alert.text, digests, attention_reasons=alert.attention_reasons, revision=-1
                )
            )
        state.staged_alert = UNSET

    def enqueue_failure(self) -> None:
        """Add a notification of a failed run, at most once a day, or of an unreadable record or stale input, once."""
        state = self._state
        if state.failure_kind:
            failure_kind = state.failure_kind
            failure_day = "" if failure_kind == UNREADABLE_RECORD_FAILURE else state.failure_day
        elif state.is_stale(self._job.stale_after_days):
            failure_kind, failure_day = STALE_INPUT_PREFIX + state.input_changed_at[:10], ""
        else:
            return
        recipients = [
            recipient
            for channel in self.channels
            if channel.sends_notifications
            for recipient in channel.recipients
            if compute_digest(recipient, failure_kind, failure_day) not in state.enqueued_failure_keys
        ]
        if recipients:
            state.enqueued_failure_keys += [
                compute_digest(recipient, failure_kind, failure_day) for recipient in recipients
            ]
            day = failure_day or str(get_current_time().date())
            state.outbox.append(PendingMessage("failure", day, failure_kind, list(map(compute_digest, recipients))))

    def get_pending_recipients(self, channel: Channel) -> list[str]:
        """Return the recipients of `channel` who have an unsent message."""
        unsent_digests = {digest for pending in self._state.outbox for digest in pending.unsent_recipients}
        return [recipient for recipient in channel.recipients if compute_digest(recipient) in unsent_digests]

    def deliver_messages(self, load_content: ContentLoader | None, notice: str = "") -> list[str]:
        """Send all pending messages, and return the `success_verb` of each channel that was used.

        `load_content` returns the latest build, and is None if that is unavailable. Wiki pages show `notice`. Errors
        are raised at the end, so that one channel's failure does not stop the others.
        """
        success_verbs: list[str] = []
        errors: list[ReportgenError] = []
        self._remove_unconfigured_recipients()
        wikis: list[WikiChannel] = []
        for channel in self.channels:
            try:
                # Email is validated only when there is a message to send.
                if not isinstance(channel, EmailChannel):
                    channel.validate_configuration()
            except ReportgenError as error:
                errors.append(error)
                continue
            if isinstance(channel, WikiChannel):
                wikis.append(channel)
            for recipients in self._group_recipients(channel):
                try:
                    if self._send_pending(channel, recipients, load_content):
                        success_verbs.append(channel.success_verb)
                except ReportgenError as error:
                    errors.append(error)
        if wikis and (notice or self._state.has_wiki_notice):
            errors += self._publish_notice(wikis, notice, is_complete=not errors)
        self._state.outbox = [pending for pending in self._state.outbox if pending.recipients]
        if len(errors) > 1:
            raise SendError(" ".join(dict.fromkeys(map(str, errors))))
        if errors:
            raise errors[0]
        return list(dict.fromkeys(success_verbs))

    def _publish_notice(self, wikis: Sequence[WikiChannel], notice: str, is_complete: bool) -> list[ReportgenError]:
        """Set `notice` on `wikis`, and return the errors. `is_complete` is False if a wiki may have been left out."""
        self._state.has_wiki_notice = True
        errors: list[ReportgenError] = []
        try:
            self._save_state()
        except WriteError as error:
            errors.append(error)
        for wiki in wikis:
            try:
                if not wiki.has_failed:
                    wiki.publish_notice(notice)
            except ReportgenError as error:
                errors.append(error)
        if is_complete and not (notice or errors):
            self._state.has_wiki_notice = UNSET
        return errors

    def _remove_unconfigured_recipients(self) -> None:
        configured = {compute_digest(recipient) for channel in self.channels for recipient in channel.recipients}
        for pending in self._state.outbox:
            for digest in set(pending.recipients) - configured:
                pending.remove_recipient(digest)

    def _group_recipients(self, channel: Channel) -> list[list[str]]:
        """Group the pending recipients of `channel` by their delivery states, so that a group can share a message."""
        groups: dict[tuple[tuple[bool, bool], ...], list[str]] = {}
        for recipient in self.get_pending_recipients(channel):
            digest = compute_digest(recipient)
            delivery_states = tuple(
                (digest in pending.unsent_recipients, digest in pending.unconfirmed_recipients)
                for pending in self._state.outbox
            )
            groups.setdefault(delivery_states, []).append(recipient)
        return list(groups.values())

    def _send_pending(self, channel: Channel, recipients: Sequence[str], load_content: ContentLoader | None) -> bool:
        """Send one message with all that is pending for the group `recipients`. Return False if none applies."""
        group_digest = compute_digest(recipients[0])
        pending_messages = [pending for pending in self._state.outbox if group_digest in pending.recipients]
        current_reports = (
            pending
            for pending in pending_messages
            if pending.kind == "report" and pending.revision == self._state.revision
        )
        current_report = next(current_reports, None) if load_content else None
        if not (current_report or channel.sends_notifications):
            return False
        # A rejection restores the state from before this attempt.
        initial_states = [
            (group_digest in pending.unsent_recipients, group_digest in pending.unconfirmed_recipients)
            for pending in pending_messages
        ]

        def record_delivery(affected_recipients: Sequence[str], status: DeliveryStatus) -> None:
            for pending, (was_unsent, was_unconfirmed) in zip(pending_messages, initial_states, strict=True):
                # After a kill in the "sending" status, a duplicate alert is preferred to a lost one.
                is_unsent = was_unsent and (status == "rejected" or (status == "sending" and pending.is_alert))
                is_unconfirmed = was_unconfirmed if status == "rejected" else status != "delivered"
                for digest in map(compute_digest, affected_recipients):
                    pending.remove_recipient(digest)
                    if is_unsent:
                        pending.unsent_recipients.append(digest)
                    if is_unconfirmed:
                        pending.unconfirmed_recipients.append(digest)
            self._save_state()

        notifications = tuple(
            Notification(
                "stale" if pending.text.startswith(STALE_INPUT_PREFIX) else pending.kind,
                date.fromisoformat(pending.day),
                pending.text.removeprefix(STALE_INPUT_PREFIX),
                tuple(pending.attention_reasons),
                may_have_arrived=group_digest in pending.unconfirmed_recipients,
            )
            for pending in pending_messages
            if pending is not current_report
        )
        content = load_content() if current_report and load_content else None
        may_have_arrived = current_report is not None and group_digest in current_report.unconfirmed_recipients
        message = replace(self._build_message(notifications, content), may_have_arrived=may_have_arrived)
        channel.send(message, recipients, record_delivery)
        return True

    def _build_message(self, notifications: tuple[Notification, ...], content: ReportContent | None) -> Message:
        """Return a message that links to the page of `content`, or without one to the site's index."""
        job = self._job
        if content is None:
            index_url = job.url and f"{job.url.rpartition('/')[0]}/{INDEX_PAGE}"
            return Message(job.title, notifications, link=index_url)
        status = self._state.latest_status
        page_url = job.url and f"{job.url}/{self._state.builds[-1].page_name}"
        return Message(
            job.title,
            notifications,
            content,
            tuple(status.attention_reasons),
            tuple(status.summary_lines),
            page_url,
            status.changed_since,
        )
