// A sandbox's history of commands, and a way to run one more.
import { call, list, route, send } from "../api/client";
import type { Attachable, Command } from "../api/types";
import { confirm } from "../ui/dialog";
import { h, replace } from "../ui/dom";
import { form } from "../ui/form";
import { clipped, elapsed } from "../ui/format";
import { live, successive } from "../ui/live";
import { Table } from "../ui/table";
import { button, empty, when } from "../ui/widgets";
import { commandLine, outcome, outputView } from "./output";
import type { Tab } from "./tab";

async function start(sandbox: string, script: string): Promise<string> {
  const body = { command: ["/bin/sh", "-c", script] };
  const { process_id: id, attach } = await call<Command & Attachable>(
    "POST",
    `${sandbox}/commands`,
    { body },
  );
  // The first attach starts it, and it runs on without a reader.
  const events = await send("GET", route`/v1/sessions/${id}/events`, { token: attach.token });
  await events.body?.cancel();
  return id;
}

export const commandsTab: Tab = ({ path, signal }) => {
  const output = h("section", {
    class: "card panel",
    tabindex: -1,
    hidden: true,
    "aria-label": "Output",
  });
  const nextOutput = successive(signal);
  const summary = (command: Command) => clipped(commandLine(command), 160);

  function showOutput(id: string): void {
    output.hidden = false;
    replace(output, outputView(path, id, nextOutput()));
  }

  function choose(command: Command): void {
    showOutput(command.process_id);
    output.focus();
  }

  const kill = (command: Command) =>
    confirm("Kill this command?", "Kill", summary(command), async () => {
      await send("POST", path + route`/processes/${command.process_id}:kill`);
      refresh();
    });

  const table = new Table<Command>("Commands", (each) => each.process_id, [
    {
      title: "Command",
      kind: "wide",
      cell: (each) =>
        h(
          "code",
          {},
          button(summary(each), () => choose(each), { kind: "link" }),
        ),
    },
    { title: "Result", cell: outcome },
    { title: "Started", cell: (each) => when(each.started_at) },
    { title: "Took", kind: "number", cell: (each) => elapsed(each.started_at, each.ended_at) },
    {
      title: "Actions",
      kind: "actions",
      cell: (each) =>
        each.state === "open" &&
        button("Kill", () => kill(each), { kind: "quiet danger", of: summary(each) }),
    },
  ]);
  const { status, refresh } = live(signal, {
    load: () => list<Command>(`${path}/commands`, signal),
    show: (commands) =>
      table.show(commands, () =>
        empty(
          "No commands yet",
          "Those that you or a client run here are listed with their output.",
        ),
      ),
  });

  const script = h("input", {
    "aria-label": "Command",
    class: "mono",
    placeholder: "A shell command, such as uname -a",
    required: true,
    autocomplete: "off",
    spellcheck: "false",
  });
  const runner = form(script, h("button", { class: "primary" }, "Run"), async () => {
    showOutput(await start(path, script.value));
    script.value = "";
    refresh();
  });
  runner.className = "inline";
  return [runner, output, status, table.element];
};
