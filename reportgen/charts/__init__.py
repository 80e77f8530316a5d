"""Chart definitions, their conversion to Vega-Lite, and the worker processes that render them."""
