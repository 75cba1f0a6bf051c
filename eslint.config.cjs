"use strict";

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: [".venv/", "build*/", "console/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
];
