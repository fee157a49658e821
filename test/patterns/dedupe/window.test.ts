import fc from "fast-check";
import { expect, test } from "vitest";
import { IdWindow } from "../../../lib/patterns/dedupe/window";

test("holds exactly the last distinct ids, oldest first", () => {
  const ids = fc.array(fc.constantFrom(..."abcdefgh"), { maxLength: 60 });
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 6 }), ids, (capacity, added) => {
      const window = new IdWindow(capacity);
      let model: string[] = [];
      for (const id of added) {
        expect(window.add(id)).toBe(!model.includes(id));
        if (!model.includes(id)) model = [...model, id].slice(-capacity);
        expect([...window]).toEqual(model);
        expect(window.size).toBe(model.length);
        for (const each of "abcdefgh") expect(window.has(each)).toBe(model.includes(each));
      }
    }),
  );
});
