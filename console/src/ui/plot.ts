// A quantity over the last minutes.
import { type Child, h, svg } from "./dom";
import { duration } from "./format";
import { muted } from "./widgets";

export const PLOT_SPAN_MS = 600_000;
const SPANS_MS = [30_000, 60_000, 120_000, 300_000];
const GAP_MS = 10_000;
const WIDTH = 600;
const HEIGHT = 120;

export interface Point {
  time: number;
  value: number;
}

/** Where samples are missing, as while a sandbox is suspended, the line has a gap. */
function runsOf(points: Point[]): Point[][] {
  const runs: Point[][] = [];
  let last = -Infinity;
  for (const point of points) {
    if (point.time - last > GAP_MS) runs.push([]);
    runs.at(-1)?.push(point);
    last = point.time;
  }
  return runs;
}

/** The scale doubles from `least` until the peak fits, and the span grows with the samples. */
export function plot(
  name: string,
  points: Point[],
  least: number,
  spell: (n: number) => string,
): Child {
  const now = Date.now();
  const age = now - (points[0]?.time ?? now);
  const span = SPANS_MS.find((each) => each >= age) ?? PLOT_SPAN_MS;
  const peak = Math.max(0, ...points.map((point) => point.value));
  const top = least * 2 ** Math.max(0, Math.ceil(Math.log2(peak / least)));
  const x = (point: Point) => (WIDTH * (1 - (now - point.time) / span)).toFixed(1);
  const y = (point: Point) => (HEIGHT * (1 - point.value / top)).toFixed(1);
  const last = points.at(-1);
  const current = last && now - last.time < GAP_MS ? spell(last.value) : "–";

  const shapes = runsOf(points).map((run) => {
    const line = run.map((point) => `${x(point)},${y(point)}`).join(" ");
    const floor = run.toReversed().map((point) => `${x(point)},${HEIGHT}`);
    return [
      svg("polygon", { points: `${line} ${floor.join(" ")}` }),
      svg("polyline", { points: line }),
    ];
  });
  const rules = [0, HEIGHT / 2, HEIGHT].map((at) => svg("line", { x2: WIDTH, y1: at, y2: at }));
  const picture = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${name}: ${current} now, ${spell(peak)} at the peak`,
  };
  return [
    h("h2", {}, name, h("span", { class: "reading" }, current)),
    h(
      "div",
      { class: "plot", "data-key": name },
      h(
        "div",
        { class: "scale" },
        [top, top / 2, 0].map((value) => muted(spell(value))),
      ),
      svg("svg", picture, rules, shapes),
      h("div", { class: "span" }, muted(`${duration(span / 1000)} ago`), muted("now")),
    ),
  ];
}
