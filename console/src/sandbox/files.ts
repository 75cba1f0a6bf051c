// Browsing a sandbox's files. Each call counts as access, so nothing here is polled.
import { call, route, send } from "../api/client";
import { download, excerpt, SHOWN_MAX } from "../api/content";
import type { FileEntry } from "../api/types";
import { ask, confirm, inform } from "../ui/dialog";
import { type Child, h, patch } from "../ui/dom";
import { input } from "../ui/form";
import { bytes, counted, MIB } from "../ui/format";
import { live } from "../ui/live";
import { Table } from "../ui/table";
import { toast, toastFailure } from "../ui/toast";
import { button, empty, muted, row, textPane, when } from "../ui/widgets";
import { type Tab, whileRunning } from "./tab";

// A download passes through the browser's memory.
const DOWNLOAD_MAX = 1024 * MIB;

function verb<T>(sandbox: string, name: string, body: object): Promise<T> {
  return call<T>("POST", `${sandbox}/files:${name}`, { body });
}

function contentOf(sandbox: string, path: string): string {
  return sandbox + route`/files/content?path=${path}`;
}

function inside(folder: string, name: string): string {
  return `${folder.replace(/\/$/, "")}/${name}`;
}

function parentOf(path: string): string {
  return path.replace(/\/[^/]*\/?$/, "") || "/";
}

async function preview(sandbox: string, entry: FileEntry): Promise<void> {
  const start = await excerpt(await send("GET", contentOf(sandbox, entry.path)), SHOWN_MAX);
  const shown: Child = start.bytes.includes(0)
    ? h("p", {}, "This file is not text. Download it to open it.")
    : [
        textPane("Content", new TextDecoder().decode(start.bytes)),
        start.isCut &&
          h(
            "p",
            { class: "muted" },
            `This is the first ${bytes(SHOWN_MAX)}. Download it for the rest.`,
          ),
      ];
  await inform(entry.name, shown, "wide");
}

async function save(sandbox: string, entry: FileEntry): Promise<void> {
  if (entry.size_bytes > DOWNLOAD_MAX)
    throw new Error(`the console downloads files of up to ${bytes(DOWNLOAD_MAX)}: use berth cp`);
  await download(contentOf(sandbox, entry.path), entry.name);
}

function remove(sandbox: string, entry: FileEntry): Promise<void> {
  const recursive = entry.file_type === "directory";
  const consequence = `${entry.path} is lost for good${recursive ? ", with all that it holds" : ""}.`;
  return confirm(`Delete ${entry.name}?`, "Delete", consequence, () =>
    verb(sandbox, "remove", { path: entry.path, recursive }),
  );
}

function fileTable(
  sandbox: string,
  enter: (path: string) => void,
  refresh: () => void,
): Table<FileEntry> {
  async function open(entry: FileEntry): Promise<void> {
    let target = entry;
    // The server says what a link leads to only by what can be done with it.
    if (entry.file_type === "symlink") {
      const found = verb<{ entry: FileEntry }>(sandbox, "stat", { path: `${entry.path}/.` });
      target = (await found.catch(() => ({ entry }))).entry;
    }
    if (target.file_type === "directory") enter(entry.path);
    else await preview(sandbox, entry);
  }
  const name = (entry: FileEntry) => [
    button(entry.name + (entry.file_type === "directory" ? "/" : ""), () => open(entry), {
      kind: "link",
    }),
    entry.symlink_target !== null && muted(` → ${entry.symlink_target}`),
  ];
  return new Table<FileEntry>("Files", (entry) => entry.path, [
    { title: "Name", kind: "wide", cell: name },
    {
      title: "Size",
      kind: "number",
      cell: (entry) => entry.file_type === "file" && bytes(entry.size_bytes),
    },
    { title: "Mode", cell: (entry) => h("code", {}, entry.mode.toString(8).padStart(4, "0")) },
    { title: "Modified", cell: (entry) => when(entry.modified_at) },
    {
      title: "Actions",
      kind: "actions",
      cell: (entry) => [
        entry.file_type === "file" &&
          button("Download", () => save(sandbox, entry), { kind: "quiet", of: entry.name }),
        button("Delete", () => remove(sandbox, entry).then(refresh), {
          kind: "quiet danger",
          of: entry.name,
        }),
      ],
    },
  ]);
}

export const filesTab: Tab = (visit) => {
  const { path: sandbox, signal } = visit;
  const address = h("input", { "aria-label": "Folder", class: "mono", spellcheck: "false" });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const progress = h("div", { class: "status muted", role: "status" });
  let folder = ".";
  let wanted = folder;
  let names = new Set<string>();
  let isStarted = false;

  async function load(): Promise<[string, FileEntry[]] | null> {
    if (!isStarted) return null;
    const path = wanted.startsWith("/")
      ? wanted
      : (await verb<{ entry: FileEntry }>(sandbox, "stat", { path: wanted })).entry.path;
    return [path, (await verb<{ entries: FileEntry[] }>(sandbox, "list", { path })).entries];
  }

  function show(loaded: [string, FileEntry[]] | null): void {
    if (!loaded) return;
    const [path, entries] = loaded;
    const rank = (entry: FileEntry) => (entry.file_type === "directory" ? 0 : 1);
    const hadFocus = table.element.contains(document.activeElement);

    if (path !== folder) table.rewind();
    address.value = folder = wanted = path;
    names = new Set(entries.map((entry) => entry.name));
    table.show(
      entries.toSorted((a, b) => rank(a) - rank(b)),
      () => empty("This folder is empty", "Upload files, or drop them here."),
    );
    if (hadFocus && !table.element.contains(document.activeElement)) up.focus();
  }

  const { status, refresh } = live(signal, { load, show, every: Infinity });
  const table = fileTable(sandbox, enter, refresh);
  const up = button("Up", () => enter(parentOf(folder)));

  function enter(path: string): void {
    wanted = path || ".";
    refresh();
  }

  async function upload(files: File[]): Promise<void> {
    const target = folder;
    const clashes = files.map((file) => file.name).filter((name) => names.has(name));
    const transfer = async () => {
      try {
        for (const file of files) {
          patch(progress, `Uploading ${file.name} (${bytes(file.size)})…`);
          await send("PUT", contentOf(sandbox, inside(target, file.name)), { body: file });
        }
        toast(`Uploaded ${counted(files.length, "file")}.`);
      } finally {
        patch(progress);
        enter(folder);
      }
    };
    if (!clashes.length) return files.length ? transfer() : undefined;
    const consequence = `This folder already has ${clashes.join(", ")}.`;
    return confirm(`Replace ${counted(clashes.length, "file")}?`, "Replace", consequence, transfer);
  }

  const makeFolder = () =>
    ask("New folder", "Create", input("Name", "name", { required: true }), async (values) => {
      await verb(sandbox, "mkdir", { path: inside(folder, values.raw("name")) });
      enter(folder);
    });

  const actions = row(
    button("Refresh", () => enter(folder)),
    button("New folder", makeFolder),
    button("Upload", () => picker.click(), { kind: "primary" }),
  );
  const content = h(
    "div",
    { class: "panel" },
    h("div", { class: "toolbar" }, up, address, actions, picker),
    status,
    progress,
    table.element,
  );

  address.onkeydown = (event) => {
    if (event.key === "Enter") enter(address.value);
  };
  picker.onchange = () => {
    upload([...(picker.files ?? [])]).catch(toastFailure);
    picker.value = "";
  };
  content.ondragover = (event) => event.preventDefault();
  content.ondrop = (event) => {
    event.preventDefault();
    upload([...(event.dataTransfer?.files ?? [])]).catch(toastFailure);
  };
  return whileRunning(visit, "browse its files", content, () => {
    isStarted = true;
    refresh();
  });
};
