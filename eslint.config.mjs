import { join } from "node:path";
import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";
import { importRule } from "./scripts/lib/import-rule.mjs";

export default defineConfig(
  globalIgnores([".cache/", "build/", "build-cmake/", "deps/cnats/", "dist/", "docs/api/"]),
  js.configs.recommended,
  tseslint.configs.recommended,
  {
    files: ["lib/**/*.ts"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: { local: { rules: { imports: importRule(join(import.meta.dirname, "lib")) } } },
    rules: { "@typescript-eslint/explicit-module-boundary-types": "error", "local/imports": "error" },
  },
  {
    languageOptions: { globals: { ...globals.node, gc: "readonly" } },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "@typescript-eslint/no-unused-vars": [
        "error",
        { argsIgnorePattern: "^_", varsIgnorePattern: "^_", ignoreRestSiblings: true },
      ],
    },
  },
  { files: ["**/*.cjs"], rules: { "@typescript-eslint/no-require-imports": "off" } },
  {
    files: ["test/**"],
    rules: {
      // Tests pass values of the wrong type on purpose.
      "@typescript-eslint/no-explicit-any": "off",
      "no-restricted-syntax": [
        "error",
        {
          selector: "MemberExpression[object.name=/^(test|it|describe)$/][property.name='only']",
          message: "This would keep the file's other tests from running.",
        },
      ],
    },
  },
);
