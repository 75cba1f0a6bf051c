import type { Page } from "../page";
import { tree } from "../sandbox/tree";
import { heading } from "../ui/widgets";

export const snapshotsPage: Page = ({ signal }) => [
  heading("Snapshots", "Each sandbox that has snapshots or forks, with those beneath it."),
  tree(signal),
];
