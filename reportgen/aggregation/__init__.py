"""Group-by sums of predictions, computed in memory or on an engine, from which the metrics are derived."""
