// A shell in a sandbox: its terminal session, and the WebSocket that follows it across breaks.
import { ApiError, call, get, route, send, urlOf } from "../api/client";
import { loginToken } from "../api/login";
import type { Attachable } from "../api/types";
import { sentence } from "../ui/format";

export const SHELL_SCRIPT = "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh";
const RETRY_MS = 1000;
const INPUT_PIECE = 32 * 1024;

type Frame =
  | { type: "attached" }
  | { type: "stdout"; data_base64: string; event_id: number | string }
  | { type: "process_exited"; exit_code: number }
  | { type: "error"; message: string; retryable: boolean }
  | { type: "closed"; reason: string };

interface Listener {
  output: (data: Uint8Array) => void;
  status: (text: string) => void;
  ended: () => void;
}

export class Shell {
  #id = "";
  #socket?: WebSocket;
  #isAttached = false;
  #hasEnded = false;
  #lastEvent: number | string = 0;
  #seq = 0;
  // Kept for the hang-up, which may come just after the user has logged out.
  readonly #login = loginToken();

  constructor(
    private readonly sandbox: string,
    private size: { cols: number; rows: number },
    private readonly listener: Listener,
  ) {}

  async start(): Promise<void> {
    this.listener.status("Connecting…");
    try {
      const body = { command: ["/bin/sh", "-c", SHELL_SCRIPT], size: this.size };
      const session = await call<Attachable & { id: string }>(
        "POST",
        `${this.sandbox}/terminal-sessions`,
        { body },
      );
      this.#id = session.id;
      this.#connect(session.attach.token);
    } catch (error) {
      this.#end(sentence(error));
    }
  }

  type(data: Uint8Array): void {
    for (let at = 0; at < data.length; at += INPUT_PIECE) {
      const piece = btoa(String.fromCharCode(...data.subarray(at, at + INPUT_PIECE)));
      this.#send({ type: "input", seq: ++this.#seq, data_base64: piece });
    }
  }

  resize(cols: number, rows: number): void {
    this.size = { cols, rows };
    this.#send({ type: "resize", cols, rows });
  }

  hangUp(): void {
    if (this.#hasEnded) return;
    this.#end("The shell was closed.");
    if (!this.#id) return;
    const options = { keepalive: true, token: this.#login };
    // It fails if the sandbox or the login is gone, and nobody is left to tell.
    send("DELETE", this.sandbox + route`/sessions/${this.#id}`, options).catch(() => undefined);
  }

  #send(frame: object): void {
    if (this.#isAttached) this.#socket?.send(JSON.stringify(frame));
  }

  #end(why: string): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#isAttached = false;
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.close();
    this.listener.status(why);
    this.listener.ended();
  }

  #connect(token: string): void {
    if (this.#hasEnded) return;
    const url = urlOf(route`/v1/sessions/${this.#id}/attach?last_event_id=${this.#lastEvent}`);
    const socket = new WebSocket(url.href.replace(/^http/, "ws"));

    this.#socket = socket;
    socket.onopen = () => {
      if (this.#hasEnded) socket.close();
      else socket.send(JSON.stringify({ type: "attach", token }));
    };
    socket.onmessage = (message: MessageEvent<string>) => {
      if (!this.#hasEnded) this.#receive(JSON.parse(message.data) as Frame);
    };
    socket.onclose = () => this.#retry();
  }

  #retry(): void {
    this.#isAttached = false;
    if (this.#hasEnded) return;
    this.listener.status("The connection broke. Reconnecting…");
    setTimeout(() => void this.#reconnect(), RETRY_MS);
  }

  async #reconnect(): Promise<void> {
    if (this.#hasEnded) return;
    try {
      const process = this.#id.replace("term_", "proc_");
      const { attach } = await get<Partial<Attachable>>(this.sandbox + route`/commands/${process}`);
      if (attach) this.#connect(attach.token);
      else this.#end("The shell was closed.");
    } catch (error) {
      if (error instanceof ApiError && [401, 403, 404].includes(error.status))
        this.#end(sentence(error));
      else this.#retry();
    }
  }

  #receive(frame: Frame): void {
    switch (frame.type) {
      case "attached":
        this.#isAttached = true;
        this.resize(this.size.cols, this.size.rows);
        this.listener.status("Connected");
        break;
      case "stdout":
        this.#lastEvent = frame.event_id;
        this.listener.output(
          Uint8Array.from(atob(frame.data_base64), (char) => char.charCodeAt(0)),
        );
        break;
      case "process_exited":
        this.#end(`The shell exited with ${frame.exit_code}.`);
        break;
      case "error":
        if (!frame.retryable) this.#end(sentence(frame.message));
        break;
      case "closed":
        if (frame.reason === "revoked") this.#end("The shell was closed.");
    }
  }
}
