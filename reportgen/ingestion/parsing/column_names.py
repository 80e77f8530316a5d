"""Conventional column names for each role, and functions that normalize and tokenize names."""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache


class EntityType(IntEnum):
    """What an ID column identifies, from the coarsest level to the finest."""

    PERSON = 1
    OBJECT = 2
    ROW = 3


@lru_cache(1 << 16)
def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without spaces, punctuation or the " (#2)" suffix of a duplicate name."""
    return re.sub(r" \(#\d+\)$|[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _make_name_set(text: str) -> frozenset[str]:
    """Return the whitespace-separated names in `text`, normalized."""
    return frozenset(map(normalize_column_name, text.split()))


# In a tuple of tiers, an earlier tier takes precedence over a later one.
TRUTH_NAME_TIERS = (
    _make_name_set(
        """truth ground_truth actual actuals y_true true_y y_test y_val y_valid y_actual true true_label true_labels
        label_true true_class class_true true_value actual_label actual_class actual_value actual_outcome gold
        gold_label target targets target_label obs observed observed_class reference expected expected_label gt gt_label
        ground_truth_label correct_label real_label"""
    ),
    _make_name_set("label labels class y outcome"),
)
PREDICTED_NAMES = _make_name_set(
    """predicted prediction predictions predict pred preds y_pred y_predicted y_predict y_prediction y_hat pred_y
    pred_label pred_labels predicted_label predicted_labels prediction_label label_pred pred_class class_pred
    predicted_class prediction_class predicted_value predicted_outcome scored_label scored_labels model_prediction"""
)
# These name the predicted label only if another column has a clearer name for the true label.
FALLBACK_PREDICTED_NAMES = _make_name_set("label labels response")
SCORE_NAME_TIERS = (
    _make_name_set(
        """probability probabilities prob probs proba probas p y_prob y_probs y_proba y_probability y_pred_prob
        y_pred_proba pred_prob pred_probs pred_proba pred_probability predict_proba predicted_prob predicted_proba
        predicted_probability predicted_probabilities prediction_probability scored_probability scored_probabilities
        positive_probability prob_positive p_hat propensity class_probabilities"""
    ),
    _make_name_set(
        "score scores y_score y_scores pred_score predicted_score prediction_score model_score confidence conf"
    ),
    _make_name_set("logit logits raw_score raw_prediction margin decision_function decision_score"),
)
PREDICTION_WORDS = _make_name_set("pred preds predict predicted prediction predictions yhat")
TRUTH_WORDS = _make_name_set("actual true truth groundtruth observed")
# These identify the true label only if no other name does.
WEAK_TRUTH_WORDS = _make_name_set("target gold real label outcome correct answer")
# These often name something other than the true label, such as a row number.
AMBIGUOUS_TRUTH_NAMES = _make_name_set("obs observed reference expected target")
STOP_WORDS = _make_name_set("is has was did will flag of class label value y")
LOGIT_WORDS = _make_name_set("logit logits logprob logprobs logp logproba")
PERCENT_WORDS = _make_name_set("percent pct percentage chance likelihood")
CONFIDENCE_NAMES = _make_name_set("confidence conf")
PROBABILITY_WORDS = _make_name_set("probability probabilities prob probs proba probas")
SCORE_WORDS = _make_name_set("score scores")
# Prefixes and suffixes of the class name in a per-class column, such as "prob" in prob_cat.
CLASS_AFFIXES = frozenset(
    affix + suffix
    for affix in SCORE_NAME_TIERS[0]
    | SCORE_NAME_TIERS[1]
    | LOGIT_WORDS
    | _make_name_set("pred prediction predicted predict pr")
    for suffix in ("", "class", "forclass", "of", "label")
)
COUNT_NAMES = _make_name_set(
    "count counts n cnt freq frequency cases rows num number total weight weights n_cases n_rows size 0"
)
COUNT_WORDS = _make_name_set("count counts cnt freq frequency")
# These also name measurements, such as body weight.
_GENERIC_WEIGHT_NAMES = _make_name_set("weight weights wt wts wgt wght w")
_SAMPLING_WEIGHT_PATTERN = re.compile(
    r"(sample|sampling|samp|smp|survey|svy|case|row|record|instance|example|obs|observation|design|importance|audit"
    r"|stratum|strata|selection|inclusion|expansion|raking|raked|poststrat|poststratification|population|pop|final"
    r"|probability|prob|propensity|frequency|freq|analytic|eval|evaluation|ipw|ips|iptw|p|f)(weights?|wts?|wgts?)"
    r"|(weight|wt|wgt)(sample|sampling|survey)|weighting(factor)?|weightfactor|expansionfactor|ipw|iptw"
)
PROPORTION_NAMES = _make_name_set("percent pct percentage share prop proportion")
ID_NAMES = _make_name_set("id")
TRAINING_MARKERS = _make_name_set("train training trn insample")
HELD_OUT_MARKERS = _make_name_set(
    """test testing val valid validate validation dev eval holdout oot oof calibration tst heldout outofsample
    evaluation"""
)
TRAINING_FLAG_NAMES = _make_name_set(
    """train training is_train is_training is_test in_train in_test train_flag test_flag is_val is_valid_set
    is_validation is_holdout holdout in_sample is_in_sample part_ind training_set test_set"""
)
SPLIT_STOP_WORDS = _make_name_set("set data dataset sample split partition fold part")
MODEL_NAMES = _make_name_set(
    """model_id model_name model_version model_type classifier learner estimator algorithm algo .config wflow_id
    checkpoint"""
)
# These identify a model or a hyperparameter setting only if every value covers the same cases.
POSSIBLE_MODEL_NAMES = _make_name_set(
    """model models arm method system variant version candidate config configuration trial trial_id run run_id run_name
    experiment experiment_id pipeline approach prompt epoch step seed penalty mixture mtry min_n trees cp
    cost_complexity tree_depth max_depth depth n_estimators learning_rate learn_rate lr alpha lambda gamma c k neighbors
    n_neighbors sigma cost degree kernel threshold cutoff params hyperparameters"""
)
FOLD_NAMES = _make_name_set(
    """fold folds fold_id fold_idx fold_index fold_no fold_num fold_number cv cv_fold kfold k_fold test_fold val_fold
    outer_fold cv_split split split_id split_idx resample"""
)
REPEAT_NAMES = _make_name_set(
    "repeat repeats repetition replicate rep repeat_id rep_id cv_repeat repeat_idx iteration iter"
)
# These identify a cross-validation repeat only if there is also a fold column.
POSSIBLE_REPEAT_NAMES = _make_name_set("run run_id round seed random_state")
MODEL_WORDS = _make_name_set("model param params config")
MODEL_VALUE_PATTERN = re.compile(
    r"xgb|boost|lightgbm|lgbm|forest|logistic|logreg|bayes|bert|gpt|llama|resnet|baseline|champion|challenger"
    r"|^(rf|lr|svm|svc|knn|mlp|cnn|lstm|glm|glmnet|gbm|tree|nn|model ?\w{1,3})$"
)

# The names by which a header row is recognized.
HEADER_HINTS = frozenset().union(*TRUTH_NAME_TIERS, PREDICTED_NAMES, *SCORE_NAME_TIERS, ID_NAMES)

_PERSON_NOUNS = """patient person subject participant user customer client account member household family student pupil
    employee worker driver borrower applicant candidate speaker author writer respondent donor subscriber player child
    resident voter guest visitor buyer shopper cardholder policyholder individual learner company merchant animal"""
_OBJECT_NOUNS = """case claim policy loan card device machine vehicle encounter visit admission stay session
    conversation call ticket order document article question image video recording slide scan study specimen lesion
    episode cluster group"""
_ROW_NOUNS = "row sample record item example instance observation obs original"
_ABBREVIATIONS = {"cust": "customer", "acct": "account", "subj": "subject", "doc": "document", "pt": "patient"}
_ABBREVIATIONS |= {"pat": "patient", "mrn": "patient", "hh": "household", "pid": "person", "uid": "user"}
_ID_WORDS = (
    *("id", "ids", "idx", "index", "no", "nr", "nbr", "num", "number"),
    *("key", "code", "uuid", "guid", "ref", "hash"),
)
_ENTITY_TYPES = {
    **dict.fromkeys(_PERSON_NOUNS.split(), EntityType.PERSON),
    **dict.fromkeys(_OBJECT_NOUNS.split(), EntityType.OBJECT),
    **dict.fromkeys(_ROW_NOUNS.split(), EntityType.ROW),
}
_ENTITY_TYPES |= {abbreviation: _ENTITY_TYPES[noun] for abbreviation, noun in _ABBREVIATIONS.items()}

_MAX_COMPOUND_LENGTH = 60
# Role words that are recognized without a separator. The lookarounds exclude English words such as actuality,
# prediabetes, problem, contractual and mispredicted.
_COMPOUND_PREFIX_PATTERN = re.compile(
    r"(groundtruth|actual(?!ly|it|i[sz])|true|observed|predicted|prediction|probability"
    r"|pred(?![aeiouy]|r[aeiu]|nis)|prob(?![aeiouy]|le|s$)|pred(?=out|ans))([a-z]{3,}\d*)"
)
_COMPOUND_SUFFIX_PATTERN = re.compile(
    r"(?!(?:mis|non|over|under|ground|contr|counterf|art[ei]f|(?:mis)?cons|log)(?:pred|prob|true|truth|actual|obs|score))"
    r"([a-z]{3,}?)(groundtruth|actual|true|truth|observed|pred(?:s|icted|ictions?)?|prob(?:s|a|ability)?|score)"
)


def split_words(name: str) -> list[str]:
    """Split `name` into case-folded words, at punctuation, camelCase boundaries and role words (actualgrade)."""
    tokens = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return [word for token in tokens for word in _split_compound(token.casefold())]


@lru_cache(1 << 16)
def _split_compound(token: str) -> tuple[str, ...]:
    """Return the words of `token`, which may start or end with a role word that has no separator."""
    if len(token) > _MAX_COMPOUND_LENGTH:
        return (token,)
    match = _COMPOUND_PREFIX_PATTERN.fullmatch(token) or _COMPOUND_SUFFIX_PATTERN.fullmatch(token)
    return (*_split_compound(match[1]), *_split_compound(match[2])) if match else (token,)


def has_word(name: str, words: frozenset[str]) -> bool:
    """Return whether any word of `name` is in `words`."""
    return not words.isdisjoint(split_words(name))


def get_last_words(name: str) -> list[str]:
    """Return a list of the last word of `name` in its original case, or an empty list if `name` has no words."""
    return re.findall(r"[^\W_]+(?:\.\d+)?", name)[-1:]


def is_outcome_name(name: str) -> bool:
    """Return whether `name` suggests a column of true or predicted labels."""
    is_known_name = any(normalize_column_name(name) in names for names in (*TRUTH_NAME_TIERS, PREDICTED_NAMES))
    return is_known_name or has_word(name, TRUTH_WORDS | PREDICTION_WORDS)


def is_sampling_weight_name(name: str) -> bool:
    """Return whether `name`, or its last or first two words, denote a sampling weight: test_sample_weight."""
    words = split_words(name)
    phrases = (normalize_column_name(name), "".join(words[-2:]), "".join(words[:2]))
    return any(map(_SAMPLING_WEIGHT_PATTERN.fullmatch, phrases))


def is_weight_name(name: str) -> bool:
    """Return whether a column called `name` may hold sampling weights."""
    return normalize_column_name(name) in _GENERIC_WEIGHT_NAMES or is_sampling_weight_name(name)


def get_name_stem(name: str) -> str:
    """Return `name` without the words for its role: "spam" for both is_spam and spam_probability."""
    role_words = TRUTH_WORDS | PREDICTION_WORDS | PROBABILITY_WORDS | SCORE_WORDS | STOP_WORDS | {"p"}
    return "".join(word for word in split_words(name) if word not in role_words)


def have_same_stem(first_name: str, second_name: str) -> bool:
    """Return whether `first_name` and `second_name` have the same stem, ignoring inflection (churn, churned)."""
    shorter, longer = sorted([get_name_stem(first_name), get_name_stem(second_name)], key=len)
    prefix, _, suffix = longer.partition(shorter) if shorter and shorter in longer else (None, None, None)
    return prefix in ("", "is", "has") and suffix in ("", "d", "ed", "s", "ing")


def has_id_suffix(name: str) -> bool:
    """Return whether `name` ends in a word for an identifier, such as id, key or number."""
    return normalize_column_name(name).endswith(_ID_WORDS)


def infer_entity_type(name: str) -> EntityType | None:
    """Return the type of entity that a column called `name` identifies, or None if it is not an ID column."""
    word = _find_entity_word(name)
    return None if word is None else _ENTITY_TYPES.get(word, EntityType.ROW)


def get_entity_noun(name: str) -> str | None:
    """Return the noun for the person or object that a column called `name` identifies ("customer" for cust_id)."""
    word = _find_entity_word(name)
    return _ABBREVIATIONS.get(word, word) if word and infer_entity_type(name) is not EntityType.ROW else None


def _find_entity_word(name: str) -> str | None:
    """Return the entity word in the ID column name `name`, "" for a plain "id", or None for any other name.

    The word is "patient" for patient, PatientID and anon_patient_id. patient_age is not the name of an ID column.
    """
    normalized_name, words = normalize_column_name(name), split_words(name)
    for suffix in ("", "name", *_ID_WORDS):
        if normalized_name.endswith(suffix) and (word := normalized_name.removesuffix(suffix)) in _ENTITY_TYPES:
            return word
    if len(words) > 2 and words[-1] in _ID_WORDS and words[-2] in _ENTITY_TYPES:
        return words[-2]
    return "" if normalized_name in ("id", "idx", "index", "uuid") else None
