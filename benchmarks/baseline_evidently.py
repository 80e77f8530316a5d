"""Evidently's classification report, with its defaults."""

import sys

import pandas as pd
from evidently import BinaryClassification, DataDefinition, Dataset, Report
from evidently.presets import ClassificationPreset

input_path, output_path = sys.argv[1:]
roles = DataDefinition(classification=[BinaryClassification(target="y_true", prediction_probas="y_score")])
Report([ClassificationPreset()]).run(Dataset.from_pandas(pd.read_csv(input_path), data_definition=roles)).save_html(
    output_path
)
