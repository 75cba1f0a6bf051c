// xterm.js, fitted to its box and kept from falling behind a flood of output.
import "@xterm/xterm/css/xterm.css";

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { MIB } from "../ui/format";
import { routeStylesThroughCssom } from "./styles";

const BACKLOG_MAX = 2 * MIB;
const BATCH_MAX = MIB / 4;
// CAN ends a control sequence that the gap may have cut.
const SKIPPED = "\x18\x1b[0m\r\n[Some output is skipped here. The command's history has it.]\r\n";

export class Screen {
  readonly terminal: Terminal;
  #backlog: Uint8Array[] = [];
  #backlogBytes = 0;
  #hasSkipped = false;
  #isDrawing = false;

  /** `leave` moves the focus out, since Tab belongs to the shell. */
  constructor(box: HTMLElement, signal: AbortSignal, leave: () => void) {
    const fitter = new FitAddon();
    const resizes = new ResizeObserver(() => {
      if (box.offsetParent) fitter.fit();
    });

    routeStylesThroughCssom();
    this.terminal = new Terminal({
      fontFamily: getComputedStyle(box).getPropertyValue("--mono"),
      fontSize: 13,
      lineHeight: 1.15,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: { background: "#0d1319", foreground: "#dce4ec", cursor: "#8fe3f5" },
      // A link that a guest prints leads nowhere.
      linkHandler: { activate: () => undefined },
      // It would report each sequence of a guest's that it cannot parse.
      logLevel: "off",
    });
    this.terminal.loadAddon(fitter);
    this.terminal.attachCustomKeyEventHandler((event) => {
      if (!event.ctrlKey || event.key !== "]") return true;
      leave();
      return false;
    });
    this.terminal.open(box);
    fitter.fit();
    resizes.observe(box);
    signal.addEventListener("abort", () => {
      resizes.disconnect();
      this.#backlog = [];
      this.terminal.dispose();
    });
  }

  /** A browser cannot slow a WebSocket down, so what cannot be drawn in time is dropped. */
  write(data: Uint8Array): void {
    this.#backlog.push(data);
    this.#backlogBytes += data.length;
    while (this.#backlogBytes > BACKLOG_MAX) {
      this.#take();
      this.#hasSkipped = true;
    }
    if (!this.#isDrawing) this.#draw();
  }

  #take(): Uint8Array {
    const data = this.#backlog.shift() ?? new Uint8Array();
    this.#backlogBytes -= data.length;
    return data;
  }

  #draw(): void {
    this.#isDrawing = this.#backlog.length > 0;
    if (!this.#isDrawing) return;
    if (this.#hasSkipped) this.terminal.write(SKIPPED);
    this.#hasSkipped = false;
    for (let size = 0; this.#backlog.length && size < BATCH_MAX;) {
      const data = this.#take();
      size += data.length;
      this.terminal.write(data);
    }
    this.terminal.write("", () => this.#draw());
  }
}
