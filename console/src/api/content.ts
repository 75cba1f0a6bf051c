// Bytes that a guest has written. They are shown as text or saved, and never rendered.
import { send } from "./client";

/** The most of a file, an output or a log that is on the page at once. */
export const SHOWN_MAX = 256 * 1024;

export interface Excerpt {
  bytes: Uint8Array;
  /** How many come before them. */
  skipped: number;
  /** Whether it stops short of the end. */
  isCut: boolean;
}

/** The last SHOWN_MAX of a reply's first `readMax` bytes. */
export async function excerpt(reply: Response, readMax: number): Promise<Excerpt> {
  const reader = reply.body?.getReader();
  let bytes = new Uint8Array();
  let total = 0;

  while (reader && total <= readMax) {
    const { value } = await reader.read();
    if (!value) break;
    const piece = value.subarray(0, readMax - total);
    const joined = new Uint8Array(bytes.length + piece.length);
    joined.set(bytes);
    joined.set(piece, bytes.length);
    bytes = joined.subarray(-SHOWN_MAX);
    total += value.length;
  }
  if (total > readMax) await reader?.cancel();
  return { bytes, skipped: Math.min(total, readMax) - bytes.length, isCut: total > readMax };
}

// eslint-disable-next-line no-control-regex -- a terminal's sequences begin with ESC
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))|\x07/g;

/** Without a terminal's colours and cursor movements. */
export function plainText(text: string): string {
  return text.replace(ESCAPES, "").replace(/\r\n?/g, "\n");
}

export function saveAs(name: string, content: BlobPart): void {
  // A blob's URL has this page's origin, so it must not have a type that a browser would run.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function download(path: string, name: string): Promise<void> {
  saveAs(name, await (await send("GET", path)).blob());
}
