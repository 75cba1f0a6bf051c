// What a user can do to a sandbox, in which states, and what they are asked first.
import { list, operate } from "../api/client";
import type { Runtime, Sandbox } from "../api/types";
import { ask, confirm } from "../ui/dialog";
import { type Child, h } from "../ui/dom";
import { checkbox, input } from "../ui/form";
import { counted } from "../ui/format";
import { toast, toastFailure } from "../ui/toast";
import { button } from "../ui/widgets";
import { nameOf, pathOf } from "./names";

interface Action {
  label: string;
  from: string[];
  run: (sandbox: Sandbox) => Promise<void>;
}

let savingRuntimes: string[] | undefined;

/** Must have been awaited before the rest of this module is used. */
export async function learnRuntimes(signal: AbortSignal): Promise<void> {
  savingRuntimes ??= (await list<Runtime>("/v1/runtimes", signal))
    .filter((runtime) => runtime.capabilities.includes("saved_memory"))
    .map((runtime) => runtime.name);
}

function savesMemory(sandbox: Sandbox): boolean {
  return savingRuntimes?.includes(sandbox.isolation.runtime ?? "") ?? false;
}

function simple(verb: string, done: string): Action["run"] {
  return async (sandbox) => {
    await operate("POST", `${pathOf(sandbox.id)}:${verb}`);
    toast(`${done} ${nameOf(sandbox)}.`);
  };
}

function memoryChoice(sandbox: Sandbox): Child {
  return savesMemory(sandbox) && ["running", "paused", "suspended"].includes(sandbox.state)
    ? checkbox("Include its memory and running processes", "memory", true)
    : h("p", { class: "muted" }, "This copies its files, and not its running processes.");
}

function takeSnapshot(sandbox: Sandbox): Promise<void> {
  const hint = "A snapshot with a label stays when its sandbox is deleted.";
  const fields = [
    input("Label", "label", { placeholder: "Optional" }, hint),
    memoryChoice(sandbox),
  ];
  return ask(`Snapshot ${nameOf(sandbox)}`, "Take snapshot", fields, async (values) => {
    const body = { label: values.text("label"), memory: values.has("memory") };
    await operate("POST", `${pathOf(sandbox.id)}:checkpoint`, { body });
    toast("Took a snapshot.");
  });
}

function fork(sandbox: Sandbox): Promise<void> {
  const count = input("Copies", "count", {
    type: "number",
    min: 1,
    max: 1000,
    value: 1,
    required: true,
  });
  return ask(`Fork ${nameOf(sandbox)}`, "Fork", [count, memoryChoice(sandbox)], async (values) => {
    const body = { count: values.number("count"), memory: values.has("memory") };
    const operation = await operate("POST", `${pathOf(sandbox.id)}:fork`, { body });
    const results = operation.result?.results ?? [];
    const made = results.filter((result) => result.sandbox_id).length;
    const failure = results.find((result) => result.error)?.error?.message;

    if (failure && !made) throw new Error(failure);
    if (failure) toastFailure(`Made only ${made} of ${results.length} forks: ${failure}`);
    else toast(`Made ${counted(made, "fork")}.`);
  });
}

function stop(sandbox: Sandbox): Promise<void> {
  const consequence = "Its processes end. Its files stay, and it can be started again.";
  return confirm(`Stop ${nameOf(sandbox)}?`, "Stop", consequence, () =>
    simple("stop", "Stopped")(sandbox),
  );
}

export function deleteSandbox(sandbox: Sandbox, then?: () => void): Promise<void> {
  const consequence =
    "Its processes, its files and its snapshots without a label are lost for good.";
  return confirm(`Delete ${nameOf(sandbox)}?`, "Delete", consequence, async () => {
    await operate("DELETE", pathOf(sandbox.id));
    toast(`Deleted ${nameOf(sandbox)}.`);
    then?.();
  });
}

const PAUSE: Action = { label: "Pause", from: ["running"], run: simple("pause", "Paused") };
const REVIVALS: Action[] = [
  { label: "Wake", from: ["paused", "suspended"], run: simple("wake", "Woke") },
  { label: "Start", from: ["stopped", "failed"], run: simple("start", "Started") },
];
const SUSPEND: Action = {
  label: "Suspend",
  from: ["running", "paused"],
  run: simple("suspend", "Suspended"),
};
const OTHERS: Action[] = [
  { label: "Stop", from: ["running", "paused"], run: stop },
  {
    label: "Snapshot",
    from: ["running", "paused", "suspended", "stopped", "failed"],
    run: takeSnapshot,
  },
  { label: "Fork", from: ["running", "paused", "suspended"], run: fork },
];

function actionButton(
  action: Action,
  sandbox: Sandbox,
  refresh: () => void,
  inList = false,
): Child {
  return button(action.label, () => action.run(sandbox).finally(refresh), {
    disabled: !action.from.includes(sandbox.state),
    ...(inList && { kind: "quiet", of: nameOf(sandbox) }),
  });
}

/** Pauses one that runs, and brings any other back. */
export function toggleButton(sandbox: Sandbox, refresh: () => void, inList = false): Child {
  const revival = REVIVALS.find((each) => each.from.includes(sandbox.state));
  return actionButton(revival ?? PAUSE, sandbox, refresh, inList);
}

export function actionButtons(sandbox: Sandbox, refresh: () => void): Child {
  const actions = savesMemory(sandbox) ? [SUSPEND, ...OTHERS] : OTHERS;
  return [
    toggleButton(sandbox, refresh),
    actions.map((each) => actionButton(each, sandbox, refresh)),
  ];
}
