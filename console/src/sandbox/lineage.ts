// Arranges sandboxes and snapshots as trees: beneath each sandbox, its snapshots and its forks.
import type { Sandbox, Snapshot } from "../api/types";

/** With neither a sandbox nor a snapshot, it stands for a deleted sandbox that has left some. */
export interface Member {
  id: string;
  sandbox?: Sandbox;
  snapshot?: Snapshot;
  parent?: Member;
  children: Member[];
}

export interface Line {
  member: Member;
  /** For each level below the root, whether a sibling follows there. */
  continues: boolean[];
}

/** Levels past it are not indented further. */
const DEPTH_MAX = 12;

function createdAt({ sandbox, snapshot }: Member): number {
  return Date.parse((sandbox ?? snapshot)?.created_at ?? "");
}

/** Every member by its id. */
export function relate(sandboxes: Sandbox[], snapshots: Snapshot[]): Map<string, Member> {
  const known: Member[] = [
    ...sandboxes.map((sandbox) => ({ id: sandbox.id, sandbox, children: [] })),
    ...snapshots.map((snapshot) => ({ id: snapshot.id, snapshot, children: [] })),
  ];
  const members = new Map(known.map((member) => [member.id, member]));

  for (const member of known.toReversed().sort((a, b) => createdAt(a) - createdAt(b))) {
    const id = member.sandbox?.parent_id ?? member.snapshot?.sandbox_id;
    if (!id) continue;
    member.parent = members.get(id) ?? { id, children: [] };
    member.parent.children.push(member);
    members.set(id, member.parent);
  }
  return members;
}

export function rootOf(member: Member): Member {
  while (member.parent) member = member.parent;
  return member;
}

/** Depth first, and the oldest child first. A chain of forks can be too long to recurse over. */
export function linesOf(root: Member): Line[] {
  const lines: Line[] = [];
  const waiting: Line[] = [{ member: root, continues: [] }];

  for (let line; (line = waiting.pop());) {
    const above = line.continues.slice(0, DEPTH_MAX - 1);
    lines.push(line);
    for (const [fromLast, member] of line.member.children.toReversed().entries())
      waiting.push({ member, continues: [...above, fromLast > 0] });
  }
  return lines;
}
