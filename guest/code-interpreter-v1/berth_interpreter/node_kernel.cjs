// The kernel for JavaScript. It evaluates as a debugger's console does, which allows `await` at the
// top and a second `const` of one name.
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const { createRequire } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");

const acorn = require("acorn");

const control = new net.Socket({ fd: 3 });
const session = new inspector.Session();
const bridge = {};
let abandon = () => {};

function send(event) {
  control.write(JSON.stringify(event) + "\n");
}

function sendError(error) {
  const isError = util.types.isNativeError(error);
  const value = isError ? String(error.message) : util.inspect(error);
  const traceback = isError ? String(error.stack) : value;
  const name = isError ? String(error.name) : "Error";
  send({ type: "error", name, value, traceback: traceback.split(/\n\s+at \S+ \(node:inspector/)[0] });
}

function asData(value) {
  const isPlain = Array.isArray(value) || value?.constructor === Object;
  try {
    return isPlain ? JSON.parse(JSON.stringify(value)) : undefined;
  } catch {
    return undefined;
  }
}

function sendResult(value) {
  if (value === undefined) return;
  const text = typeof value === "string" ? value : util.inspect(value, { depth: 4 });
  send({ type: "result", is_main_result: true, text, json: asData(value) });
}

/** Packages are found from the working directory, and then among the global ones. */
function requireHere(name) {
  const paths = [process.cwd(), "/usr/local/lib"];
  return require(require.resolve(name, { paths }));
}

async function importHere(name, options) {
  const script = new vm.Script("(name, options) => import(name, options)", {
    filename: path.join(process.cwd(), "cell.js"),
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  });
  const load = script.runInThisContext();
  try {
    return await load(name, options);
  } catch (error) {
    if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
    try {
      name = createRequire("/usr/local/lib/").resolve(name);
    } catch {
      throw error;
    }
    return load(name, options);
  }
}

function declarationFor(node) {
  const type = node.attributes?.[0]?.value.value;
  const options = JSON.stringify(type && { with: { type } });
  const loaded = `await __berth.importHere(${node.source.raw}, ${options})`;
  const bindings = node.specifiers.map((specifier) => {
    const name = specifier.imported?.name ?? specifier.imported?.value ?? "default";
    const member = specifier.type === "ImportNamespaceSpecifier" ? "" : `[${JSON.stringify(name)}]`;
    return `const ${specifier.local.name} = (${loaded})${member};`;
  });
  return bindings.join(" ") || `void (${loaded});`;
}

/** A console takes no module syntax. Lines keep their numbers. */
function asScript(code) {
  const edits = [];
  let previous = null;
  const onToken = (token) => {
    if (previous?.type.keyword === "import" && token.type.label === "(") {
      edits.push([previous.start, previous.end, "__berth.importHere"]);
    }
    previous = token;
  };
  let program;
  try {
    const options = { allowAwaitOutsideFunction: true, allowImportExportEverywhere: true };
    program = acorn.parse(code, { ecmaVersion: "latest", onToken, ...options });
  } catch {
    return code;
  }
  for (const node of program.body) {
    if (node.type === "ImportDeclaration") {
      edits.push([node.start, node.end, declarationFor(node)]);
    } else if (node.type.startsWith("Export")) {
      edits.push([node.start, node.declaration?.start ?? node.end, ""]);
    }
  }
  for (const [start, end, text] of edits.sort((a, b) => b[0] - a[0])) {
    code = code.slice(0, start) + text + code.slice(start, end).replace(/[^\n]/g, "") + code.slice(end);
  }
  return code;
}

/** The value that the debugger's handle stands for. */
function valueOf({ objectId, value, unserializableValue }) {
  const functionDeclaration = "function (value) { this.value = value; }";
  const argument = objectId ? { objectId } : { value, unserializableValue };
  session.post("Runtime.evaluate", { expression: "__berth", objectGroup: "cell" }, (_, own) => {
    const call = { objectId: own.result.objectId, functionDeclaration, arguments: [argument] };
    session.post("Runtime.callFunctionOn", call);
  });
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return bridge.value;
}

/** Gives a function that reports the outcome. */
function evaluate(code, count) {
  const expression = `${asScript(code)}\n//# sourceURL=cell-${count}`;
  return new Promise((resolve) => {
    abandon = () => resolve(() => sendError(new Error("interrupted")));
    bridge.begin = () =>
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (failure, reply) =>
        resolve(() => {
          if (failure) sendError(failure);
          else (reply.exceptionDetails ? sendError : sendResult)(valueOf(reply.result));
        }),
      );
    try {
      vm.runInThisContext("__berth.begin()", { breakOnSigint: true });
    } catch {
      abandon();
    }
  });
}

/** V8's own generator cannot be seeded again, so this one takes its place: sfc32. */
function reseed() {
  const state = new Uint32Array(4);
  const source = fs.openSync("/dev/urandom");
  fs.readSync(source, state);
  fs.closeSync(source);
  const next = () => {
    const sum = (state[0] + state[1] + state[3]++) >>> 0;
    state[0] = state[1] ^ (state[1] >>> 9);
    state[1] = state[2] + (state[2] << 3);
    state[2] = ((state[2] << 21) | (state[2] >>> 11)) + sum;
    return sum;
  };
  bridge.random = () => (next() * 2 ** 21 + (next() >>> 11)) / 2 ** 53;
}

async function run(order) {
  if (order.reseed) reseed();
  Object.assign(process.env, order.lasting);
  const before = Object.keys(order.passing).map((name) => [name, process.env[name]]);
  Object.assign(process.env, order.passing);
  try {
    if (order.cwd) process.chdir(order.cwd);
    send({ type: "begun" });
    (await evaluate(order.code, order.count))();
  } catch (error) {
    sendError(error);
  }
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  send({ type: "done" });
}

Object.defineProperty(globalThis, "__berth", { value: Object.assign(bridge, { importHere }) });
globalThis.require = requireHere;
Math.random = () => bridge.random();
session.connect();
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
process.on("SIGINT", () => abandon());
process.on("uncaughtException", (error) => console.error(error));
readline
  .createInterface({ input: control })
  .on("line", (line) => run(JSON.parse(line)))
  .on("close", () => process.exit());
