// The members of the API's replies that the console reads.

export interface Resources {
  vcpu: number | null;
  memory_mib: number | null;
  disk_mib: number | null;
}

export interface Sandbox {
  id: string;
  name: string | null;
  state: string;
  failure_reason: string | null;
  /** Null on a single host. */
  node: string | null;
  durable_at: string | null;
  metadata: Record<string, string | number | boolean>;
  parent_id: string | null;
  template: string | null;
  effective_resources: Resources;
  isolation: { runtime: string | null; engine: string | null; accelerator: string | null };
  created_at: string;
  expires_at: string | null;
  idle_timeout: string | null;
  idle_action: string | null;
}

export interface Operation {
  id: string;
  state: string;
  target_id: string;
  completed_at: string | null;
  terminal_error: { message: string } | null;
  result: { results?: { sandbox_id?: string; error?: { message: string } }[] } | null;
}

export interface Snapshot {
  id: string;
  sandbox_id: string;
  snapshot_type: "full" | "disk";
  label: string | null;
  retention_tier: string | null;
  size_bytes: number;
  durable_at: string | null;
  created_at: string;
}

export interface Command {
  process_id: string;
  state: string;
  command: string[];
  user: string | null;
  created_at: string;
  started_at: string | null;
  ended_at: string | null;
  exit_code: number | null;
  cause: string | null;
  error: string | null;
  output_truncated: boolean;
}

export interface Attachable {
  attach: { token: string };
}

export interface FileEntry {
  path: string;
  name: string;
  file_type: "file" | "directory" | "symlink" | "other";
  size_bytes: number;
  mode: number;
  modified_at: string | null;
  symlink_target: string | null;
}

export interface Stats {
  cpu_usage_usec: number;
  memory_current: number;
}

export interface Exposure {
  port: number;
  visibility: string;
  desired_state: string;
  url: string | null;
}

export interface Destination {
  ip?: string;
  cidr?: string;
  domain?: string;
  wildcard_domain?: string;
  ports?: number[];
}

export interface PolicyLayer {
  source: string;
  default_action: string;
  allow: Destination[];
  deny: Destination[];
}

export interface NetworkEvent {
  position: number;
  last_time: string;
  count: number;
  verdict: string;
  protocol: string | null;
  host: string | null;
  port: number | null;
  rule: string | null;
  hint: string | null;
}

export interface Runtime {
  name: string;
  available: boolean;
  default: boolean;
  resolves_to: string | null;
  capabilities: string[];
}

export interface Variant {
  reference: string;
  tag: string | null;
  content_hash: string;
  built_at: string;
  artifact_size_bytes: number | null;
  pool: { size: number; ready: number } | null;
}

export interface Template {
  name: string;
  variants: Variant[];
}

export interface Build {
  id: string;
  state: string;
  tags: string[];
  image: string | null;
  error: { message: string } | null;
  steps: number;
  cached_steps: number;
  created_at: string;
  started_at: string | null;
  completed_at: string | null;
}

export interface User {
  id: string;
  email: string;
  display_name: string;
  role: "member" | "admin";
  created_at: string;
}

export interface Organization {
  id: string;
  name: string;
}

export interface Me {
  user: User;
  org: Organization;
  is_operator: boolean;
}

export interface ApiKey {
  id: string;
  user_id: string;
  name: string;
  allowed_surfaces: string[];
  created_at: string;
  expires_at: string | null;
  last_used_at: string | null;
  revoked_at: string | null;
}

export interface AuditEvent {
  id: string;
  created_at: string;
  actor_email: string | null;
  key_id: string | null;
  action: string;
  target: string | null;
  outcome: string;
  address: string | null;
}

export interface ClusterNode {
  id: string;
  name: string;
  state: "ready" | "cordoned" | "draining" | "down" | "lost";
  sandboxes: number;
  is_drained: boolean;
  address: string;
  version: string | null;
  runtimes: string[] | null;
  memory_total_mib: number | null;
  memory_free_mib: number | null;
  renewed_at: string;
}

export type Metered = "sandboxes" | "vcpus" | "memory_mib" | "stored_bytes";
export type Quota = Record<Metered | "requests_per_second" | "share", number | null>;

export interface Account {
  quota: Quota;
  used: Record<Metered, number>;
  totals: { sandboxes_created: number; vcpu_seconds: number; memory_mib_seconds: number };
}
