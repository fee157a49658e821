// Streams whose messages were published to another stream, or under another subject.
import { startServer } from "../support/index.js";
import { everyForm } from "./matrix.js";

const client = { server: await startServer() };
const origin = (name: string) => ({ name: `${name}_IN`, subjects: [`${name}_IN.>`] });
const renaming = (name: string) => ({ src: `${name}_IN.>`, dest: `${name}.>` });

everyForm("a plain stream", { client });

// A feed finds its stream by subject, so here it follows the origin.
everyForm("a mirror", {
  client,
  layout: (name) => ({
    streams: [origin(name), { name, mirror: { name: `${name}_IN` } }],
    read: `${name}_IN`,
  }),
});

everyForm("a stream that takes its messages from a source", {
  client,
  layout: (name) => ({
    streams: [
      origin(name),
      {
        name,
        subjects: [`${name}.>`],
        sources: [{ name: `${name}_IN`, subject_transforms: [renaming(name)] }],
      },
    ],
    written: `${name}_IN`,
  }),
});

everyForm("a stream with a source that is also published to", {
  client,
  layout: (name) => ({
    streams: [origin(name), { name, subjects: [`${name}.>`], sources: [{ name: `${name}_IN` }] }],
  }),
});

everyForm("a stream that another republishes to", {
  client,
  layout: (name) => ({
    streams: [
      { ...origin(name), republish: renaming(name) },
      { name, subjects: [`${name}.>`] },
    ],
    written: `${name}_IN`,
  }),
});

everyForm("a stream with a subject transform", {
  client,
  layout: (name) => ({
    streams: [{ name, subjects: [`${name}_IN.>`, `${name}.>`], subject_transform: renaming(name) }],
    written: `${name}_IN`,
  }),
});
