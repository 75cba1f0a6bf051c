// The terminal tab. Its shell lasts until the user leaves the sandbox's page.
import { type Tab, whileRunning } from "../sandbox/tab";
import { h, patch } from "../ui/dom";
import { checkbox } from "../ui/form";
import { button, muted, row } from "../ui/widgets";
import { Screen } from "./screen";
import { Shell } from "./shell";

export const terminalTab: Tab = (visit) => {
  const { path, signal } = visit;
  const box = h("div");
  const status = h("span", { role: "status" }, "No shell is open.");
  const reader = checkbox("Screen reader mode", "reader", false);
  const restart = button("New shell", startShell);
  const hint = muted(
    h("kbd", {}, "Ctrl+]"),
    " leaves the terminal, ",
    h("kbd", {}, "Enter"),
    " goes back",
  );
  const bar = h("div", { class: "toolbar spread" }, status, row(hint, reader, restart));
  const frame = h(
    "div",
    {
      class: "terminal-box",
      tabindex: 0,
      role: "group",
      "aria-label": "Terminal. Press Enter to type in it",
    },
    box,
  );
  const content = h("div", { class: "panel" }, bar, frame);
  let screen: Screen | undefined;
  let shell: Shell | undefined;
  let isOpen = false;

  function openScreen(): Screen {
    const opened = new Screen(box, signal, () => frame.focus());
    const { terminal } = opened;

    // Tab stops on the frame instead, or it could never get past.
    terminal.textarea?.setAttribute("tabindex", "-1");
    frame.onkeydown = (event) => {
      if (event.target !== frame || event.key !== "Enter") return;
      event.preventDefault();
      terminal.focus();
    };
    terminal.onData((text) => shell?.type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => shell?.type(Uint8Array.from(text, (char) => char.charCodeAt(0))));
    terminal.onResize(({ cols, rows }) => shell?.resize(cols, rows));
    reader.onchange = () => (terminal.options.screenReaderMode = reader.matches(":has(:checked)"));
    return opened;
  }

  function startShell(): void {
    const shown = (screen ??= openScreen());
    const { cols, rows } = shown.terminal;

    shell?.hangUp();
    shown.terminal.reset();
    shown.terminal.focus();
    isOpen = true;
    shell = new Shell(
      path,
      { cols, rows },
      {
        output: (data) => shown.write(data),
        status: (text) => patch(status, text),
        ended: () => (isOpen = false),
      },
    );
    void shell.start();
  }

  signal.addEventListener("abort", () => shell?.hangUp());
  addEventListener("pagehide", () => shell?.hangUp(), { signal });
  return whileRunning(visit, "use a terminal", content, () => {
    if (!isOpen && content.offsetParent) startShell();
  });
};
