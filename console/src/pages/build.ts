// One build, with its log as it grows.
import { get, route, send } from "../api/client";
import { plainText, saveAs, SHOWN_MAX } from "../api/content";
import type { Build } from "../api/types";
import type { Page } from "../page";
import { confirm } from "../ui/dialog";
import { h, patch } from "../ui/dom";
import { counted, elapsed, sentence } from "../ui/format";
import { live } from "../ui/live";
import { alert, badge, button, empty, following, heading, link, textPane } from "../ui/widgets";

interface Piece {
  text: string;
  next_offset: number;
  ended: boolean;
}

export const buildPage: Page = ({ signal }, id) => {
  const path = route`/v1/template-builds/${id}`;
  const head = h("div");
  const pane = textPane("Build log");
  // The server bounds a log, so all of it is kept for a download.
  let log: Piece = { text: "", next_offset: 0, ended: false };

  async function load(): Promise<[Build, Piece]> {
    const build = await get<Build>(path, signal);
    for (let known = log; ;) {
      const piece = await get<Piece>(path + route`/log?offset=${known.next_offset}`, signal);
      known = { ...piece, text: known.text + piece.text };
      if (!piece.text) return [build, known];
    }
  }

  const cancel = () =>
    confirm(
      "Cancel this build?",
      "Cancel build",
      "The steps that have finished stay in the cache.",
      async () => {
        await send("POST", `${path}:cancel`);
      },
    );

  function show([build, grown]: [Build, Piece]): void {
    const steps = `${counted(build.steps, "step")}, ${build.cached_steps} from the cache`;
    const cut = grown.text.length > SHOWN_MAX ? "[Download the log for its earlier part.]\n" : "";

    log = grown;
    patch(
      head,
      heading(
        [h("span", {}, `Build of ${build.tags.join(", ")}`), badge(build.state)],
        `${build.image ?? steps} · ${elapsed(build.started_at, build.completed_at)}`,
        button("Download log", () => saveAs(`${id}.log`, log.text)),
        !build.completed_at && button("Cancel build", cancel, { kind: "quiet danger" }),
      ),
      build.error && alert(sentence(build.error.message)),
    );
    pane.hidden = false;
    following(pane, () =>
      patch(pane, cut + plainText(log.text.slice(-SHOWN_MAX)) || "Nothing is logged yet."),
    );
  }

  const { status } = live(signal, {
    load,
    show,
    until: ([build]) => build.completed_at !== null,
    gone: () =>
      patch(
        head,
        empty(
          "This build is not here",
          "It is no longer kept, or it belongs to another organization.",
        ),
      ),
    every: 1000,
  });
  pane.hidden = true;
  pane.classList.add("tall");
  return [h("div", { class: "back" }, link("/templates", "← All templates")), status, head, pane];
};
