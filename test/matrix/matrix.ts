import { describe, expect, test } from "vitest";
import { scoped } from "../support/index.js";
import { type Form, scenarios } from "./scenarios.js";
import { openSite, type SetUp } from "./site.js";

/** Runs each form on a set-up. One with an entry in `refusals` must instead reject with an error like that. */
export function everyForm(title: string, setUp: SetUp, refusals: Partial<Record<Form, object>> = {}): void {
  describe.concurrent(title, () => {
    for (const form of Object.keys(scenarios) as Form[]) {
      const refusal = refusals[form];
      test(`${form} ${refusal ? "refuses, and says why" : "works"}`, () =>
        scoped(async () => {
          const site = await openSite(setUp);
          if (refusal) await expect(scenarios[form](site)).rejects.toMatchObject(refusal);
          else await scenarios[form](site);
          expect(site.errors).toEqual([]);
        }));
    }
  });
}
