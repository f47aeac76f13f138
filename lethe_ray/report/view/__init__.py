"""The interactive Pareto view, which TensorBoard's tab and `report.html` both show.

`data` turns a sweep into JSON, and the scripts beside it draw that with BokehJS. `assets` joins the scripts into one
module, so they share their top-level names and import nothing.
"""
