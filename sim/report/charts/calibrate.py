from sim.report.chart import FAINT, Chart, dots, line, log_axis
from sim.studies.calibrate import Calibration, Series

_MOST_POINTS = 3000


def charts(result: Calibration) -> list[Chart]:
    return [_against_fitted(what, series) for what, series in result.series.items()]


def _against_fitted(what: str, series: Series) -> Chart:
    every = slice(None, None, -(-len(series.sizes) // _MOST_POINTS))
    names = [", ".join(f"{count:,} {name}" for name, count in sizes.items()) for sizes in series.sizes[every]]
    measured, fitted = ([1000 * seconds for seconds in side[every]] for side in (series.measured_s, series.predicted_s))
    ends = [min(measured), max(measured)]
    drawn = [line("exact", ends, ends, FAINT, "dot"), dots(what, measured, fitted, symbol="circle-open", text=names)]
    caption = "Each point as predicted by a fit that did not see it."
    x, y = (log_axis(f"{side}, in milliseconds") for side in ("measured", "fitted"))
    return Chart(f"Measured against fitted: {what}", caption, drawn, x, y, height=400)
