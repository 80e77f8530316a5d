"""The text of a recommendation about a binary classifier."""

from reportgen.document.context import RecommendationText
from reportgen.document.findings import describe_finding
from reportgen.document.phrases import describe_break_even, describe_money_range
from reportgen.document.recommendation import (
    COMPARISON_VARIANTS,
    bind_advice_messages,
    describe_requirement,
    join_sentences,
)
from reportgen.document.task_context import BinaryContext, ReportingSpan
from reportgen.document.tradeoffs import (
    compute_count_changes,
    describe_random_baseline,
    describe_tradeoff,
    round_costs,
)
from reportgen.i18n.numbers import round_to_three_digits
from reportgen.recommendation.constraints import Constraint
from reportgen.recommendation.result import Action, ComparisonResult, Reason, ThresholdObjective

# The relative difference up to which two alert counts are described as equal.
_ALERT_COUNT_TOLERANCE = 0.02
_REASONS_BEFORE_AUTOMATION = (
    Reason.OVER_CAPACITY,
    Reason.PROFIT_UNCERTAIN,
    Reason.GOAL_TOO_CLOSE,
    Reason.GOALS_CONFLICT,
)
_ACTIONS_WITH_SETTING = (Action.SWITCH_MODEL, Action.MOVE_THRESHOLD, Action.KEEP)


def describe_binary_recommendation(context: BinaryContext) -> RecommendationText:
    """Return the text of the recommendation, where the basis of `context` is the one that it was decided on."""
    return _RecommendationDescriber(context).describe_reason()


class _RecommendationDescriber:
    """Selects the messages in advice.toml for the proposal in a context."""

    def __init__(self, context: BinaryContext) -> None:
        self._context = context
        self._recommendation = context.analysis.recommendation
        self._proposal = context.proposal
        self._selection = context.basis.model_selection
        self._current_counts = context.proposal.current_point.projected_counts
        self._proposed_counts = context.proposal.proposed_point.projected_counts
        self._messages = bind_advice_messages(context)

    def describe_reason(self) -> RecommendationText:
        """Return the text for the recommendation's reason."""
        messages = self._messages
        match self._recommendation.reason:
            case Reason.BETTER_MODEL | Reason.BETTER_THRESHOLD:
                return self._describe_change()
            case Reason.AUTOMATE_CONFIDENT_CASES | Reason.AUTOMATE_ALL_CASES:
                return self._describe_automation()
            case Reason.UNPROFITABLE:
                alternatives = messages.format("no_better_cutoff") if self._context.detail.scores else ""
                return self._create_text(messages.format("does_not_pay"), self._compare_with_baseline(), alternatives)
            case Reason.PROFIT_UNCERTAIN:
                title = messages.format("test_more")
                return self._create_text(title, messages.format("may_not_pay"), self._compare_with_baseline())
            case Reason.OVER_CAPACITY:
                return self._quote_finding("over_capacity", "goal-out-of-reach")
            case Reason.GOAL_TOO_CLOSE | Reason.GOAL_UNREACHABLE | Reason.GOALS_CONFLICT:
                return self._describe_unmet_goal()
            case Reason.CANNOT_AUTOMATE:
                return self._create_text(messages.format("never_alone"), messages.format("cannot_automate"))
            case Reason.TOO_FEW_CASES:
                return self._quote_finding("test_more", "few-positives")
            case Reason.MODELS_TRADE_OFF:
                return self._describe_model_tradeoff()
            case Reason.COSTS_UNKNOWN:
                return self._describe_unknown_costs()
            case Reason.MOSTLY_FALSE_POSITIVES:
                break_even = describe_break_even(self._current_counts.fp / self._current_counts.tp, True, messages)
                text = messages.format("worth_using", break_even=break_even)
                return self._create_text(messages.format("name_the_cost"), text)
            case _:
                return self._describe_no_improvement()

    def _create_text(self, title: str, *sentences: str, finding_code: str | None = None) -> RecommendationText:
        setting = self._describe_setting() if self._recommendation.action in _ACTIONS_WITH_SETTING else ""
        # These reasons outrank the automation goal, which must still be answered.
        if self._context.settings.min_accuracy and self._recommendation.reason in _REASONS_BEFORE_AUTOMATION:
            sentences += (self._describe_abstention(is_addition=True) or self._messages.format("cannot_automate"),)
        return RecommendationText(title, join_sentences(*sentences), setting, finding_code)

    def _quote_finding(self, title_id: str, finding_code: str, default_text: str = "") -> RecommendationText:
        """Return message `title_id` as the title, with the text of each finding `finding_code` or `default_text`."""
        findings = [finding for finding in self._context.basis.findings if finding.code == finding_code]
        text = join_sentences(*(describe_finding(finding, self._context).text for finding in findings)) or default_text
        return self._create_text(self._messages.format(title_id), text, finding_code=finding_code)

    def _describe_setting(self) -> str:
        """Return the thresholds for the team that runs the model, or "" if there are none."""
        threshold, abstention = self._proposal.proposed_point.threshold, self._proposal.abstention
        direction = self._messages.format("side", "downward" if self._context.settings.lower_is_positive else "upward")
        messages = self._messages.bind_values(direction=direction, threshold=threshold)
        if abstention and abstention.thresholds:
            flag_threshold, review_threshold = abstention.thresholds
            return messages.format("setting", "band", flag_threshold=flag_threshold, review_threshold=review_threshold)
        if threshold is None:
            return ""
        return messages.format("setting", "named" if self._selection else "only")

    def _describe_change(self) -> RecommendationText:
        """Return the text for a switch of model or a new threshold."""
        current, proposed = self._current_counts, self._proposed_counts
        current_alerts, proposed_alerts = current.predicted_positive_count, proposed.predicted_positive_count
        has_costs = self._proposal.cost_saving is not None
        span = self._context.span
        if abs(proposed_alerts - current_alerts) <= _ALERT_COUNT_TOLERANCE * current_alerts:
            direction = "level"
        else:
            direction = "more" if proposed_alerts > current_alerts else "fewer"
        if self._recommendation.reason is Reason.BETTER_MODEL:
            title_id = "switch"
        else:
            title_id = "move_named" if self._selection else "move"
        title = self._messages.format(
            title_id,
            direction,
            span=span.label,
            current_alerts=current_alerts * span.scale_factor,
            proposed_alerts=proposed_alerts * span.scale_factor,
        )
        return self._create_text(
            title,
            self._describe_cost_gain() if has_costs else self._describe_count_gain(span),
            *self._describe_constraints(),
            self._describe_abstention(is_addition=True),
            self._describe_disparity() if direction == "more" else "",
        )

    def _describe_cost_gain(self) -> str:
        """Return the saving or extra cost of the proposal, with its confidence interval."""
        assert self._proposal.gain
        span = self._context.span
        gain = self._proposal.gain.scale_by(span.scale_factor)
        is_saving, costs = (gain.value or 0) >= 0, round_costs(self._context)
        amount = gain if is_saving else gain.scale_by(-1)
        text = self._messages.format(
            "money", "saves" if is_saving else "costs", span=span.label, amount=abs(costs.current - costs.proposed)
        )
        return join_sentences(text, describe_money_range(amount, self._messages), self._describe_cheaper_challenger())

    def _describe_count_gain(self, span: ReportingSpan) -> str:
        """Return the change in true and false positives per `span`, with the confidence interval of a clear gain."""
        points, gain = (self._proposal.current_point, self._proposal.proposed_point), self._proposal.gain
        text = describe_tradeoff(*points, span, self._messages)
        true_positive_change, _ = compute_count_changes(*points, span)
        if gain is None or true_positive_change <= 0:
            return text
        low, high = (round((bound or 0) * span.scale_factor) for bound in (gain.low, gain.high))
        if not 0 < round_to_three_digits(low) < round_to_three_digits(high):
            return text
        return f"{text} {self._messages.format('likely_catches', low=low, high=high)}"

    def _describe_constraints(self) -> list[str]:
        """Return sentences on the capacity, and on the goals and requirements that the proposal meets or cannot."""
        constraints, capacity = self._proposal.constraints, self._context.settings.capacity
        sentences = []
        if capacity:
            variant = "timed" if capacity.unit else "plain"
            max_alerts = self._context.population.capacity
            sentences.append(
                self._messages.format(
                    "fits", variant, max_alerts=max_alerts, amount=capacity.amount, unit=capacity.unit
                )
            )
            if self._context.population.peak_factor > 1:
                sentences.append(self._messages.format("room_for_peaks", unit=capacity.unit))
        newly_satisfied = [constraint for constraint in constraints.satisfied if not constraint.is_already_satisfied]
        sentences += map(self._describe_satisfied_constraint, newly_satisfied)
        has_scores = self._context.detail.scores is not None
        variant = "as_it_is" if not has_scores else "within_limit" if capacity else "at_all"
        sentences += (self._format_constraint("cannot", variant, item) for item in constraints.unreachable)
        sentences += (self._format_constraint("conflict", None, item) for item in constraints.conflicting)
        is_beta_overruled = self._proposal.objective is not ThresholdObjective.MAX_F_BETA
        if has_scores and self._context.settings.beta != 1 and is_beta_overruled:
            sentences.append(self._messages.format("beta_overruled"))
        return sentences

    def _describe_satisfied_constraint(self, constraint: Constraint) -> str:
        variant = "sure" if self._proposal.constraints.is_confident else "unsure"
        return self._format_constraint("meets", variant, constraint)

    def _format_constraint(self, message_id: str, variant: str | None, constraint: Constraint) -> str:
        goal_phrase = describe_requirement(constraint.requirement, self._messages)
        return self._messages.format(message_id, variant, goal_phrase=goal_phrase)

    def _describe_unmet_goal(self) -> RecommendationText:
        """Return the text for goals that conflict, or for one that is unreachable or too close to decide."""
        reason, messages, constraints = self._recommendation.reason, self._messages, self._proposal.constraints
        if reason is Reason.GOALS_CONFLICT:
            first_goal, second_goal = (
                describe_requirement(constraint.requirement, messages)
                for constraint in [*constraints.conflicting, *constraints.satisfied][:2]
            )
            text = messages.format("either", first_goal=first_goal, second_goal=second_goal)
            return self._create_text(messages.format("choose_a_goal"), text)
        if reason is Reason.GOAL_TOO_CLOSE:
            sentences = (self._format_constraint("too_close", None, item) for item in constraints.unreachable)
            return self._create_text(messages.format("test_more"), *sentences)
        variant = "at_all" if self._context.detail.scores else "as_it_is"
        default_text = join_sentences(
            *(self._format_constraint("cannot", variant, item) for item in constraints.unreachable)
        )
        return self._quote_finding("improve_first", "goal-out-of-reach", default_text)

    def _describe_disparity(self) -> str:
        """Return a warning about the model's first subgroup disparity, or "" if it has none."""
        disparities = self._context.analysis.overall_basis.model.breakdowns.subgroup_analysis.disparities
        if not disparities:
            return ""
        return self._messages.format("mind_the_gap", column=disparities[0].column, group=disparities[0].group)

    def _compute_reviewed_share(self) -> float:
        abstention = self._proposal.abstention
        assert abstention
        return abstention.reviewed_count / (abstention.automated_counts.total + abstention.reviewed_count)

    def _describe_abstention(self, is_addition: bool) -> str:
        """Return sentences on manual review, or "". With `is_addition`, they include the share that is reviewed."""
        abstention = self._proposal.abstention
        if abstention is None:
            return ""
        messages = self._messages.bind_values(
            reviewed_share=self._compute_reviewed_share(),
            false_negative_count=abstention.automated_counts.fn,
            positive_count=self._proposed_counts.positives,
        )
        return messages.format_parts(
            "review",
            also=is_addition and abstention.reviewed_count > 0,
            rest=abstention.reviewed_count > 0,
            all=not abstention.reviewed_count,
            missed=abstention.automated_counts.fn > 0,
        )

    def _describe_automation(self) -> RecommendationText:
        if self._recommendation.reason is Reason.AUTOMATE_ALL_CASES:
            title = self._messages.format("automate_all")
        else:
            title = self._messages.format("automate", reviewed_share=self._compute_reviewed_share())
        return self._create_text(title, self._describe_abstention(is_addition=False), *self._describe_constraints())

    def _compare_with_baseline(self) -> str:
        """Return the cost at the current operating point against the cost with no model."""
        cost_saving = self._proposal.cost_saving
        assert cost_saving
        costs = round_costs(self._context)
        return self._messages.format(
            "against_no_model",
            span=self._context.span.label,
            current_cost=costs.current,
            baseline_cost=costs.baseline,
            baseline_phrase=describe_random_baseline(cost_saving.baseline, self._messages),
        )

    def _describe_model_tradeoff(self) -> RecommendationText:
        """Return the text for two models of which neither is better in every way."""
        selection, messages = self._selection, self._messages
        assert selection
        if selection.result is ComparisonResult.CURVES_CROSS:
            return self._create_text(messages.format("name_the_capacity"), messages.format("crossing"))
        challenger_point = selection.operating_points[selection.challenger_name]
        true_positive_change = challenger_point.projected_counts.tp - self._current_counts.tp
        false_positive_change = challenger_point.projected_counts.fp - self._current_counts.fp
        span = self._context.span
        sentences = [describe_tradeoff(self._proposal.current_point, challenger_point, span, messages, "rival_means")]
        if true_positive_change * false_positive_change > 0:
            cost_ratio = false_positive_change / true_positive_change
            break_even = describe_break_even(cost_ratio, true_positive_change > 0, messages)
            sentences.append(messages.format("worth_switching", break_even=break_even))
        return self._create_text(messages.format("name_the_cost"), *sentences)

    def _describe_unknown_costs(self) -> RecommendationText:
        """Return the request for costs. Examples are left to the cost explorer, since nobody gave those costs."""
        messages, settings = self._messages, self._context.settings
        has_cost_explorer = not settings.brief and "cutoffs" in (settings.sections or ["cutoffs"])
        return self._create_text(
            messages.format("name_the_cost"),
            messages.format("for_example"),
            messages.format("pick_below") if has_cost_explorer else "",
            self._describe_disparity(),
        )

    def _describe_cheaper_challenger(self) -> str:
        """Return why a challenger that cost less on these rows is not recommended, or "" if there is none."""
        selection, span = self._selection, self._context.span
        if not selection or selection.result is not ComparisonResult.INCONCLUSIVE:
            return ""
        points = selection.operating_points
        champion, challenger = (
            points[name].projected_cost for name in (self._proposal.model_name, selection.challenger_name)
        )
        if not (champion and challenger and challenger.total < champion.total):
            return ""
        variant = "small" if selection.gain.is_above(0) else "chance"
        amount = (champion.total - challenger.total) * span.scale_factor
        return self._messages.format("cheaper_rival", variant, amount=amount, span=span.label)

    def _describe_cheaper_threshold(self) -> str:
        """Return why the threshold that cost least on these rows is not recommended, or "" if it is the current one."""
        context, current_cost = self._context, self._proposal.current_point.projected_cost
        cheapest = context.detail.goal_points["lowest_cost"]
        is_constrained = context.settings.capacity or self._proposal.constraints.satisfied
        if is_constrained or not (current_cost and cheapest and cheapest.projected_cost):
            return ""
        amount = (current_cost.total - cheapest.projected_cost.total) * context.span.scale_factor
        return self._messages.format("cheaper_cutoff", amount=amount, span=context.span.label) if amount > 1e-9 else ""

    def _describe_no_improvement(self) -> RecommendationText:
        proposal, messages = self._proposal, self._messages
        satisfied_constraints = proposal.constraints.satisfied
        sentences = [self._describe_saving_over_baseline(), *self._describe_constraints()]
        if met_count := sum(constraint.is_already_satisfied for constraint in satisfied_constraints):
            sentences.append(messages.format("targets_met", requirement_count=met_count))
        if self._selection:
            variant = COMPARISON_VARIANTS[self._selection.result]
            sentences.append(self._describe_cheaper_challenger() or messages.format("rival", variant))
        elif cheaper_threshold := self._describe_cheaper_threshold():
            sentences.append(cheaper_threshold)
        elif not (self._current_counts.fp or self._current_counts.fn):
            sentences.append(messages.format("no_reason", "flawless"))
        else:
            has_searched_thresholds = self._context.detail.scores and (proposal.objective or not satisfied_constraints)
            sentences.append(messages.format("no_reason", "cutoffs" if has_searched_thresholds else "plain"))
        return self._create_text(messages.format("keep"), *sentences)

    def _describe_saving_over_baseline(self) -> str:
        """Return the saving over having no model, or "" if there is none."""
        if self._proposal.cost_saving is None:
            return ""
        span = self._context.span
        saving = self._proposal.cost_saving.saving.scale_by(span.scale_factor)
        if (saving.value or 0) <= 0:
            return ""
        costs = round_costs(self._context)
        text = self._messages.format("money", "over_no_model", span=span.label, amount=costs.baseline - costs.current)
        return join_sentences(text, describe_money_range(saving, self._messages))
