// One command's output. It is read as it stands, since following it would count as access.
import { get, route, send } from "../api/client";
import { download, type Excerpt, excerpt, plainText } from "../api/content";
import type { Command } from "../api/types";
import { SHELL_SCRIPT } from "../terminal/shell";
import { type Child, h, patch } from "../ui/dom";
import { bytes, clipped, MIB, sentence } from "../ui/format";
import { live } from "../ui/live";
import { alert, badge, button, following, muted, row, textPane } from "../ui/widgets";

const READ_MAX = 8 * MIB;
const STREAMS = { stdout: "Standard output", stderr: "Standard error" };

export function commandLine({ command }: Command): string {
  const isScript = command.length === 3 && command[0] === "/bin/sh" && command[1] === "-c";
  const quoted = (word: string) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  if (isScript && command[2] === SHELL_SCRIPT) return "(the console's terminal)";
  return isScript ? (command[2] ?? "") : command.map(quoted).join(" ");
}

export function outcome(command: Command): Child {
  const state = command.state === "open" ? "running" : command.state;
  return [
    badge(command.exit_code === null ? state : `exit ${command.exit_code}`),
    command.cause && muted(` ${command.cause.replaceAll("_", " ")}`),
  ];
}

function isUnderWay(command: Command): boolean {
  return !command.ended_at && !["closed", "failed"].includes(command.state);
}

function extent({ bytes: shown, skipped, isCut }: Excerpt): string {
  if (isCut)
    return `${bytes(shown.length)}, up to the ${bytes(READ_MAX)} mark. Download it for the rest`;
  return skipped
    ? `the last ${bytes(shown.length)} of ${bytes(skipped + shown.length)}`
    : bytes(shown.length);
}

function streamView(
  path: string,
  id: string,
  [stream, title]: [string, string],
  signal: AbortSignal,
) {
  const source = `${path}/output?stream=${stream}`;
  const caption = h("div");
  const pane = textPane(title);
  const element = h("div", { class: "stream", hidden: true }, caption, pane);
  let last: Excerpt | undefined;

  return {
    element,
    async load(): Promise<boolean> {
      if (!last?.isCut) last = await excerpt(await send("GET", source, { signal }), READ_MAX);
      return last.bytes.length > 0;
    },
    show(): void {
      if (!last?.bytes.length) return;
      const text = plainText(new TextDecoder().decode(last.bytes));
      const save = button("Download", () => download(source, `${id}.${stream}.txt`), {
        kind: "quiet",
        of: title,
      });

      element.hidden = false;
      patch(caption, row(h("h3", {}, title), muted(extent(last)), save));
      following(pane, () => patch(pane, text));
    },
  };
}

export function outputView(sandbox: string, id: string, signal: AbortSignal): Child {
  const path = sandbox + route`/commands/${id}`;
  const head = h("div", { class: "stream" });
  const streams = Object.entries(STREAMS).map((stream) => streamView(path, id, stream, signal));

  const { status } = live(signal, {
    async load() {
      // Asked first, so that the output that came with the end is still read.
      const command = await get<Command>(path, signal);
      const filled = await Promise.all(streams.map((stream) => stream.load()));
      return { command, hasOutput: filled.includes(true) };
    },
    show({ command, hasOutput }) {
      patch(
        head,
        row(h("code", {}, clipped(commandLine(command), 2000)), outcome(command)),
        command.error && alert(sentence(command.error)),
        command.output_truncated && muted("The server no longer has all of this output."),
        !hasOutput && muted(isUnderWay(command) ? "No output so far." : "It wrote no output."),
      );
      for (const stream of streams) stream.show();
    },
    until: ({ command }) => !isUnderWay(command),
    every: 1000,
  });
  return [status, head, streams.map((stream) => stream.element)];
}
