"""From what IPython displays to the members of a result."""

import base64
import contextlib
import datetime
import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from IPython.core.formatters import BaseFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from berth_interpreter.charts import chart_of
from berth_interpreter.kernel import Event

# Larger values still have their text, and larger figures their picture.
VALUES_MAX = 1_000_000

MEMBERS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
    "application/json": "json",
    "berth/json": "json",
    "berth/data": "data",
    "berth/chart": "chart",
}


class TooLarge(Exception):
    pass


class Converter:
    """To what JSON can hold."""

    def __init__(self) -> None:
        self.room = VALUES_MAX

    def convert(self, value: Any) -> Any:
        self.room -= 1
        if self.room < 0:
            raise TooLarge
        if value is None or value is pd.NaT or value is pd.NA:
            return None
        if isinstance(value, np.ndarray | np.number | np.bool_):
            value = value.tolist()
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, str | bool) or (isinstance(value, int) and value.bit_length() < 1024):
            return value
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        if isinstance(value, dict):
            return {str(key): self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.convert(item) for item in value]
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        return str(value)


def event_of(bundle: dict[str, Any], is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for media_type, content in bundle.items():
        # Such a member is an addition, which must not fail the code.
        with contextlib.suppress(Exception):
            converted = Converter().convert(content() if callable(content) else content)
            if media_type in MEMBERS:
                event[MEMBERS[media_type]] = converted
            else:
                event.setdefault("extra", {})[media_type] = converted
    return event


def add_formatter(
    shell: InteractiveShell, media_type: str, kinds: list[type], describe: Callable[[Any], Any]
) -> None:
    formatter = BaseFormatter(parent=shell.display_formatter)
    formatter.format_type = media_type
    formatter.print_method = "_repr_berth_"
    formatter._return_type = object
    for kind in kinds:
        formatter.for_type(kind, lambda value: lambda: describe(value))
    shell.display_formatter.formatters[media_type] = formatter


def columns_of(frame: pd.DataFrame) -> dict[str, list[Any]]:
    if frame.size > VALUES_MAX:
        raise TooLarge
    return {str(name): column.tolist() for name, column in frame.items()}


def show_saved_images() -> None:
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_show(image: Image.Image, fp: Any, *args: Any, **options: Any) -> None:
        save(image, fp, *args, **options)
        if isinstance(fp, str | os.PathLike):
            display(image)

    Image.Image.save = save_and_show


def install(shell: InteractiveShell) -> None:
    add_formatter(shell, "berth/json", [list, dict], lambda value: value)
    add_formatter(shell, "berth/data", [pd.DataFrame], columns_of)
    add_formatter(shell, "berth/chart", [Figure], chart_of)
    # A string is its own text, without quotes.
    add_text = shell.display_formatter.formatters["text/plain"].for_type
    add_text(str, lambda text, out, _: out.text(text if len(out.stack) == 1 else repr(text)))
    show_saved_images()
