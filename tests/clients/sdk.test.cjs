// E2B's JavaScript packages. tests/e2e/test_e2b_clients.py starts this.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const https = require("node:https");
const os = require("node:os");
const path = require("node:path");
const { after, before, test } = require("node:test");

const { Sandbox: CodeSandbox } = require("@e2b/code-interpreter");
const { CommandExitError, Sandbox, Secret, Template, TimeoutError } = require("e2b");

let sandbox;
before(async () => {
  sandbox = await Sandbox.create({ envs: { AT_CREATE: "yes" }, metadata: { "a b": "c&d" } });
});
after(() => sandbox.kill());

const output = async (box, command) => (await box.commands.run(command)).stdout.trim();

test("commands", async () => {
  assert.equal(await output(sandbox, "echo $AT_CREATE é"), "yes é");
  await assert.rejects(sandbox.commands.run("exit 3"), CommandExitError);
  await assert.rejects(sandbox.commands.run("sleep 900", { timeoutMs: 300 }), TimeoutError);
  const handle = await sandbox.commands.run("cat", { background: true, stdin: true });
  await sandbox.commands.sendStdin(handle.pid, "in");
  await sandbox.commands.closeStdin(handle.pid);
  assert.equal((await handle.wait()).stdout, "in");
});

test("a terminal", async () => {
  let seen = "";
  const onData = (data) => (seen += Buffer.from(data));
  const terminal = await sandbox.pty.create({ cols: 91, rows: 17, onData });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(seen, /17 91/);
});

test("files, a watch and a signed URL", async () => {
  const names = ['é "q" +%', "b"];
  await sandbox.files.makeDir("d");
  const first = Promise.withResolvers();
  const watch = await sandbox.files.watchDir("d", first.resolve, { includeEntry: true });
  await sandbox.files.write(names.map((name) => ({ path: `d/${name}`, data: name })));
  assert.equal((await first.promise).entry.path, `/home/user/d/${names[0]}`);
  await watch.stop();
  assert.deepEqual((await sandbox.files.list("d")).map((each) => each.name), names.toSorted());
  await sandbox.files.write("z", "x".repeat(1 << 22), { gzip: true, metadata: { k: "v" } });
  const info = await sandbox.files.getInfo("z");
  assert.deepEqual([info.size, info.metadata], [1 << 22, { k: "v" }]);
  assert.equal(await (await fetch(await sandbox.downloadUrl(`d/${names[0]}`))).text(), names[0]);
});

test("list, pause, connect, fork and snapshot", async () => {
  const listed = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
  assert.deepEqual(listed.map((each) => each.sandboxId), [sandbox.sandboxId]);
  await sandbox.files.write("kept", "1");
  assert.deepEqual([await sandbox.pause(), await sandbox.pause()], [true, false]);
  assert.equal(await sandbox.isRunning(), false);
  const again = await Sandbox.connect(sandbox.sandboxId);
  const { snapshotId } = await again.createSnapshot({ name: "js-snapshot" });
  for (const copy of [...(await again.fork({ count: 2 })), await Sandbox.create(snapshotId)]) {
    assert.equal(await output(copy, "cat kept"), "1");
    assert.ok(await copy.kill());
  }
  assert.ok(await Sandbox.deleteSnapshot(snapshotId));
  assert.ok((await sandbox.getMetrics()).length);
});

test("a port's host name", async () => {
  await sandbox.commands.run("python3 -m http.server 8000", { background: true });
  await sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done");
  // As a browser does for names under localhost.
  const lookup = (_name, _options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);
  const reply = await new Promise((resolve, reject) =>
    https.get(`https://${sandbox.getHost(8000)}/`, { lookup }, resolve).on("error", reject),
  );
  reply.resume();
  assert.equal(reply.statusCode, 200);
});

test("a template", async () => {
  const context = fs.mkdtempSync(path.join(os.homedir(), "context-"));
  fs.writeFileSync(path.join(context, "a.txt"), "copied");
  const [username, password] = process.env.TEST_LOGIN.split(" ");
  const template = Template({ fileContextPath: context })
    .fromImage(process.env.TEST_IMAGE, { username, password })
    .copy("a.txt", "b.txt");
  await Template.build(template, "from-js");
  const made = await Sandbox.create("from-js");
  assert.equal(await output(made, "cat b.txt"), "copied");
  await made.kill();
});

test("the code interpreter", async () => {
  const box = await CodeSandbox.create({ envs: { AT_CREATE: "yes" } });
  const context = await box.createCodeContext();
  await box.runCode("import os, matplotlib.pyplot as plt", { context });
  const drawn = await box.runCode("plt.bar([os.environ['AT_CREATE']], [2]);", { context });
  assert.deepEqual(drawn.results[0].chart.elements, [{ label: "yes", group: "Group 0", value: 2 }]);
  await box.removeCodeContext(context);
  assert.equal((await box.runCode("x")).error.name, "NameError");
  await box.kill();
});

test("what is absent says so", async () => {
  const proxied = { network: { egressProxy: { address: "proxy.example.com:1080" } } };
  await assert.rejects(Sandbox.create(proxied), /Berth does not have proxies/);
  await assert.rejects(Secret.create("a", "b"), /Berth does not have E2B's secrets/);
});
