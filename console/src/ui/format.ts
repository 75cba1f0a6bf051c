// Numbers and times, as people read them.

export const MIB = 1024 * 1024;

function scaled(value: number, step: number, units: string[]): string {
  let index = 0;
  for (; value >= step && index < units.length - 1; index++) value /= step;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[index] ?? ""}`;
}

export function bytes(count: number): string {
  return scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

export function mebibytes(count: number | null): string {
  return count === null ? "–" : bytes(count * MIB);
}

export function duration(seconds: number): string {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds >= 2 * 86400) return `${Math.round(seconds / 86400)} days`;
  return scaled(seconds, 60, ["s", "min", "h"]);
}

/** Until now, if it has not ended. */
export function elapsed(start: string | null, end: string | null): string {
  if (!start) return "–";
  return duration(Math.max(0, (end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000);
}

const RELATIVE = new Intl.RelativeTimeFormat("en");
const ABSOLUTE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function relative(time: string): string {
  const minutes = (Date.parse(time) - Date.now()) / 60_000;
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? "in under a minute" : "just now";
  if (Math.abs(minutes) < 90) return RELATIVE.format(Math.round(minutes), "minute");
  if (Math.abs(minutes) < 36 * 60) return RELATIVE.format(Math.round(minutes / 60), "hour");
  return RELATIVE.format(Math.round(minutes / 1440), "day");
}

export function absolute(time: string): string {
  return ABSOLUTE.format(new Date(time));
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** The prefix and the last digits: ids made at about the same time begin alike. */
export function shortId(id: string): string {
  return `${id.slice(0, id.indexOf("_") + 1)}…${id.slice(-8)}`;
}

export function clipped(text: string, max: number): string {
  return text.length > max ? `${text.slice(0, max)}…` : text;
}

/** What a failure says, as a sentence. */
export function sentence(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  // A message may begin with the name of a member, such as resources.vcpu.
  const capitalized = text.replace(/^[a-z](?=[a-z]*[ :])/, (first) => first.toUpperCase());
  return /[.!?]$/.test(text) ? capitalized : `${capitalized}.`;
}
