"""A baseline without a report tool: scikit-learn's classification report and five matplotlib charts as HTML."""

import sys
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import pandas as pd
from matplotlib import pyplot
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, PrecisionRecallDisplay, RocCurveDisplay, classification_report

pyplot.switch_backend("agg")
input_path, output_path = sys.argv[1:]
table = pd.read_csv(input_path)
y_pred = table.y_score.ge(0.5).astype(int)

ConfusionMatrixDisplay.from_predictions(table.y_true, y_pred)
for display in (RocCurveDisplay, PrecisionRecallDisplay):
    display.from_predictions(table.y_true, table.y_score)
CalibrationDisplay.from_predictions(table.y_true, table.y_score, n_bins=10)
pyplot.subplots()[1].hist([table.y_score[table.y_true == label] for label in (0, 1)], bins=50, log=True)

html = f"<pre>{classification_report(table.y_true, y_pred)}</pre>"
for figure_number in pyplot.get_fignums():
    pyplot.figure(figure_number).savefig(image := BytesIO(), format="png")
    html += f'<img src="data:image/png;base64,{b64encode(image.getvalue()).decode()}">'
Path(output_path).write_text(html, encoding="utf-8")
