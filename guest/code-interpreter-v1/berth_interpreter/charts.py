"""The data of a matplotlib figure, read back from what it has drawn."""

import re
from typing import Any

import numpy as np
from matplotlib import category, dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]

UNIT = re.compile(r"\(([^()]+)\)\s*$|\[([^\[\]]+)\]\s*$")


def scale_of(axis: Axis) -> str:
    formatter = axis.get_major_formatter()
    converter = axis.get_converter()
    if isinstance(converter, category.StrCategoryConverter):
        return "categorical"
    if "Date" in type(converter).__name__ or isinstance(formatter, dates.DateFormatter):
        return "datetime"
    return "datetime" if is_of_periods(axis) else str(axis.get_scale())


def is_of_periods(axis: Axis) -> bool:
    """pandas counts a regular time series in periods of its own."""
    return type(axis.get_converter()).__name__ == "PeriodConverter"


def values_on(axis: Axis, positions: Any) -> list[Any]:
    numbers = [float(position) for position in positions]
    scale = scale_of(axis)
    if is_of_periods(axis):
        from pandas import Period

        periods = (Period(ordinal=round(number), freq=axis.axes.freq) for number in numbers)
        return [period.start_time.isoformat() for period in periods]
    if scale == "datetime":
        return [dates.num2date(number).replace(tzinfo=None).isoformat() for number in numbers]
    if scale == "categorical":
        return list(axis.get_major_formatter().format_ticks(numbers))
    return numbers


def label_at(axis: Axis, position: float) -> str:
    """The label of the nearest tick where ticks have names, and otherwise the position."""
    ticks = axis.get_majorticklocs()
    formatter = type(axis.get_major_formatter()).__name__
    if not len(ticks) or formatter not in (
        "FixedFormatter",
        "FuncFormatter",
        "StrCategoryFormatter",
    ):
        (value,) = values_on(axis, [position])
        return f"{value:g}" if isinstance(value, float) else value
    return str(axis.get_majorticklabels()[np.abs(ticks - position).argmin()].get_text())


def name_of(artist: Any, otherwise: str) -> str:
    label = str(artist.get_label() or "")
    return label if label and not label.startswith("_") else otherwise


def labels_of(along: Axis, across: Axis) -> Chart:
    members: Chart = {}
    for name, axis in (("x", along), ("y", across)):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        members |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return members


def point_chart(axes: Axes, kind: str, series: list[tuple[str, Any]]) -> Chart:
    chart: Chart = {"type": kind, **labels_of(axes.xaxis, axes.yaxis), "elements": []}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        chart[f"{name}_scale"] = scale_of(axis)
        chart[f"{name}_ticks"] = values_on(axis, axis.get_majorticklocs())
        chart[f"{name}_tick_labels"] = [text.get_text() for text in axis.get_majorticklabels()]
    for label, points in series:
        xs, ys = np.ma.compress_rows(np.ma.masked_invalid(points)).reshape(-1, 2).T
        pairs = zip(values_on(axes.xaxis, xs), values_on(axes.yaxis, ys), strict=True)
        chart["elements"].append({"label": label, "points": list(pairs)})
    return chart


def bar_chart(axes: Axes, groups: list[BarContainer]) -> Chart:
    lies = groups[0].orientation == "horizontal"
    along, across = (axes.yaxis, axes.xaxis) if lies else (axes.xaxis, axes.yaxis)
    elements = [
        {
            "label": label_at(along, bar.get_center()[int(lies)]),
            "group": name_of(group, f"Group {number}"),
            "value": bar.get_width() if lies else bar.get_height(),
        }
        for number, group in enumerate(groups)
        for bar in group
    ]
    return {"type": "bar", **labels_of(along, across), "elements": elements}


def pie_chart(wedges: list[Wedge]) -> Chart:
    elements = [
        {
            "label": name_of(wedge, f"Slice {number}"),
            "angle": round(float(wedge.theta2 - wedge.theta1), 4),
            "radius": wedge.r,
        }
        for number, wedge in enumerate(wedges)
    ]
    return {"type": "pie", "elements": elements}


def box_outlines(axes: Axes) -> list[Any]:
    outlines = [patch.get_path().vertices for patch in axes.patches if type(patch) is PathPatch]
    return outlines or [
        points
        for points in (line.get_xydata() for line in axes.lines)
        if len(points) == 5 and (points[0] == points[-1]).all()
    ]


def box_in(outline: Any, lines: list[Line2D], lies: bool) -> Chart | None:
    """A box has a whisker from the middle of each end, and a median across it."""
    order = slice(None, None, -1 if lies else 1)
    places, values = outline[:5, order].T
    middle, low, high = (places.min() + places.max()) / 2, values.min(), values.max()
    whiskers, medians, outliers = [], [], []
    for line in lines:
        at, heights = line.get_xydata()[:, order].T
        if not len(at) or not np.isclose(at.mean(), middle):
            continue
        if line.get_linestyle() == "None":
            outliers += [height for height in heights if not low <= height <= high]
        elif len(at) == 2 and at[0] == at[1]:
            whiskers += list(heights)
        elif len(at) == 2 and np.isclose(np.ptp(at), np.ptp(places)):
            medians.append(heights[0])
    if len(whiskers) != 4 or not medians:
        return None
    return {
        "position": middle,
        "min": min(whiskers),
        "first_quartile": low,
        "median": medians[0],
        "third_quartile": high,
        "max": max(whiskers),
        "outliers": outliers,
    }


def box_chart(axes: Axes) -> Chart | None:
    outlines = box_outlines(axes)
    for lies in (False, True):
        boxes = [box for each in outlines if (box := box_in(each, list(axes.lines), lies))]
        if not boxes or len(boxes) != len(outlines):
            continue
        along, across = (axes.yaxis, axes.xaxis) if lies else (axes.xaxis, axes.yaxis)
        for box in boxes:
            box["label"] = label_at(along, box.pop("position"))
        return {"type": "box_and_whisker", **labels_of(along, across), "elements": boxes}
    return None


def content_of(axes: Axes) -> Chart:
    if axes.name != "rectilinear":
        return {"type": "unknown", "elements": []}
    if wedges := [patch for patch in axes.patches if isinstance(patch, Wedge)]:
        return pie_chart(wedges)
    if groups := [each for each in axes.containers if isinstance(each, BarContainer) and each]:
        return bar_chart(axes, groups)
    if boxes := box_chart(axes):
        return boxes
    # A rule across the axes is no data.
    lines = [
        (name_of(line, f"Line {number}"), line.get_xydata())
        for number, line in enumerate(axes.lines)
        if line.get_transform() == axes.transData and len(line.get_xydata())
    ]
    clouds = [
        (name_of(cloud, f"Group {number}"), cloud.get_offsets())
        for number, cloud in enumerate(axes.collections)
        if isinstance(cloud, PathCollection)
    ]
    if clouds or lines:
        return point_chart(axes, "scatter" if clouds else "line", clouds + lines)
    return {"type": "unknown", "elements": []}


def chart_of(figure: Figure) -> Chart:
    charts = [
        {"title": axes.get_title() or None, **content_of(axes)}
        for axes in figure.axes
        if axes.get_label() != "<colorbar>"
    ]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": charts}
