// Writes dist/: the script, the style sheet, the static files, and the licences of what is bundled.
import { cpSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

// Made on the side, so that a failure leaves no half of a console to embed.
const draft = "dist.new";
rmSync(draft, { recursive: true, force: true });
cpSync("static", draft, { recursive: true });

const { metafile } = await build({
  entryPoints: { app: "src/main.ts" },
  outdir: draft,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  legalComments: "eof",
  metafile: true,
});

const packages = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [],
);
const licences = [...new Set(packages)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  return `${name} ${version}\n\n${readFileSync(`${folder}/LICENSE`, "utf8")}`;
});
writeFileSync(`${draft}/licenses.txt`, licences.join("\n\n"));

rmSync("dist", { recursive: true, force: true });
renameSync(draft, "dist");
