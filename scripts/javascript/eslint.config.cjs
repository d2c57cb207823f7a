// CommonJS, so that NODE_PATH finds the packages, which are installed outside the checkout.
const js = require("@eslint/js");
const globals = require("globals");
const typescript = require("typescript-eslint");

const browser = ["gateway/internal/console/static/*.js"];

module.exports = [
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: browser, languageOptions: { globals: globals.browser } },
  { ignores: browser, languageOptions: { globals: globals.node } },
];
