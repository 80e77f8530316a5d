"""Write the sample files. With --full, write only the fraud file, at the size of the classic card-fraud data set."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

OUTPUT_DIRECTORY = Path(__file__).parent
# TP, FP, FN, TN
EXAMPLE_CONFUSION_COUNTS = {
    "wide_net": (4, 6, 0, 80),
    "strict": (2, 0, 2, 86),
    "flags_nothing_rare": (0, 0, 4, 86),
    "flags_nothing_balanced": (0, 0, 45, 45),
}
# The mean signal of blatant and of subtle fraud, in standard deviations above that of genuine payments.
FRAUD_MEANS = np.array([4.9, 2.15])
FRAUD_MIXTURE_WEIGHTS = np.array([0.66, 0.34])


def make_predictions_from_counts(counts: tuple[int, ...]) -> pd.DataFrame:
    """Return true and predicted labels with the confusion `counts` (tp, fp, fn, tn)."""
    return pd.DataFrame({"actual": np.repeat([1, 0, 1, 0], counts), "predicted": np.repeat([1, 1, 0, 0], counts)})


def simulate_fraud(row_count: int, fraud_count: int) -> pd.DataFrame:
    """Return `row_count` payments. `score` is the posterior given one signal, and `old_model` given a noisy copy."""
    generator = np.random.default_rng(1)
    is_fraud = generator.permutation(np.arange(row_count) < fraud_count)
    channel = generator.choice(["shop", "web", "phone"], row_count, p=[0.45, 0.35, 0.2])
    # Fraud by phone is more often subtle, so the model does worse there.
    is_subtle = generator.random(row_count) < np.where(channel == "phone", 0.74, 0.24)
    signal = generator.normal(size=row_count) + is_fraud * FRAUD_MEANS[is_subtle.astype(int)]

    def compute_posterior(observed: np.ndarray, standard_deviation: float) -> np.ndarray:
        fraud_log_density = logsumexp(
            norm.logpdf(observed[:, None], FRAUD_MEANS, standard_deviation), b=FRAUD_MIXTURE_WEIGHTS, axis=1
        )
        prior_log_odds = np.log(fraud_count / (row_count - fraud_count))
        return expit(fraud_log_density - norm.logpdf(observed, 0, standard_deviation) + prior_log_odds)

    return pd.DataFrame(
        {
            "date": np.sort(
                np.datetime64("2026-01-01") + np.asarray(generator.integers(0, 181, row_count), "timedelta64[D]")
            ),
            "channel": channel,
            "amount": generator.lognormal(3.6 + 1.2 * is_fraud, 0.9).round(2),
            "actual": is_fraud.astype(int),
            "score": compute_posterior(signal, 1),
            "old_model": compute_posterior(signal + generator.normal(size=row_count), 2**0.5),
        }
    )


def simulate_churn(row_count: int) -> pd.DataFrame:
    """Return `row_count` simulated subscribers, each with the true probability of churn as the score."""
    generator = np.random.default_rng(2)
    plan, months = generator.choice(["basic", "plus", "family"], row_count), generator.integers(1, 73, row_count)
    probability = expit(-2 + 0.7 * (plan == "basic") - months / 40 + generator.normal(0, 1.5, row_count))
    has_churned = (generator.random(row_count) < probability).astype(int)
    return pd.DataFrame({"plan": plan, "months": months, "actual": has_churned, "score": probability})


def simulate_tickets(row_count: int) -> pd.DataFrame:
    """Return `row_count` simulated support tickets. Adjacent queues are confused, most often in chats."""
    generator = np.random.default_rng(3)
    queues = np.array(["billing", "refund", "delivery", "damage", "login", "privacy"])
    truth, channel = generator.integers(0, 6, row_count), generator.choice(["mail", "form", "chat"], row_count)
    confidence = 0.5 + generator.beta(np.where(channel == "chat", 1.2, 4), 0.5) / 2
    wrong_label = np.where(
        generator.random(row_count) < 0.8, truth ^ 1, (truth + generator.integers(1, 6, row_count)) % 6
    )
    predicted = np.where(generator.random(row_count) < confidence, truth, wrong_label)
    columns = {"channel": channel, "actual": queues[truth], "predicted": queues[predicted], "confidence": confidence}
    return pd.DataFrame({"ticket": np.arange(row_count) + 5001, **columns})


def predict_out_of_fold(model: object, features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the class probabilities of `model` for `features` from 5-fold cross-validation."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return cross_val_predict(model, features, target, cv=folds, method="predict_proba")


def predict_breast_cancer() -> pd.DataFrame:
    """Return out-of-fold naive Bayes predictions for the Wisconsin breast cancer data set."""
    data = datasets.load_breast_cancer()
    probabilities = predict_out_of_fold(GaussianNB(), data.data, data.target)
    return pd.DataFrame({"truth": data.target_names[data.target], "prob_malignant": probabilities[:, 0]})


def predict_digits() -> pd.DataFrame:
    """Return out-of-fold logistic regression predictions for the handwritten digits data set."""
    data = datasets.load_digits()
    probabilities = predict_out_of_fold(
        make_pipeline(StandardScaler(), LogisticRegression(C=0.02)), data.data, data.target
    )
    return pd.DataFrame({"truth": data.target} | {f"prob_{digit}": probabilities[:, digit] for digit in range(10)})


def main() -> None:
    """Write the sample files to this script's directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    if parser.parse_args().full:
        simulate_fraud(284_807, 492).to_csv(OUTPUT_DIRECTORY / "fraud_full.csv", index=False)
        return
    for name, counts in EXAMPLE_CONFUSION_COUNTS.items():
        make_predictions_from_counts(counts).to_csv(OUTPUT_DIRECTORY / f"ninety_{name}.csv", index=False)
    payments = simulate_fraud(10_000, 200)
    payments[["score", "old_model"]] = payments[["score", "old_model"]].map("{:.3g}".format)
    payments.to_csv(OUTPUT_DIRECTORY / "fraud_simulated.csv", index=False)
    simulate_churn(4000).to_csv(OUTPUT_DIRECTORY / "churn_simulated.csv", index=False, float_format="%.4f")
    simulate_tickets(2000).to_csv(OUTPUT_DIRECTORY / "tickets_simulated.csv", index=False, float_format="%.4f")
    predict_breast_cancer().to_csv(OUTPUT_DIRECTORY / "breast_cancer.csv", index=False, float_format="%.6g")
    predict_digits().to_csv(OUTPUT_DIRECTORY / "digits.csv", index=False, float_format="%.4f")


if __name__ == "__main__":
    main()
