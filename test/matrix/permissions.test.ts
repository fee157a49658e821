// Each form, as a user who has exactly what docs/permissions.md lists for it.
import { readFileSync } from "node:fs";
import { startServer } from "../support/index.js";
import { everyForm } from "./matrix.js";
import { scenarios } from "./scenarios.js";
import { CONSUMER } from "./site.js";

const page = readFileSync(new URL("../../docs/permissions.md", import.meta.url), "utf8");

function listed(feature: string, stream: string): string[] {
  const row = page
    .split("\n")
    .find((line) => new RegExp(`^\\| (\`\\w+\`, )*\`${feature}\`(, \`\\w+\`)* \\|`).test(line))!;
  if (row.includes("The same as")) return listed("consume", stream);
  const names = { STREAM: stream, CONSUMER, DEAD: `${stream}_DEAD` };
  return [...row.matchAll(/`(\$JS[^`]+)`/g)].map(([, subject]) =>
    // The first tokens are the API's own words.
    subject.replace(
      /(?<=(?:INFO|NEXT|GET|CREATE|DELETE|\*)\..*)(STREAM|CONSUMER|DEAD)/g,
      (word) => names[word],
    ),
  );
}

const users = Object.keys(scenarios).map((form) => {
  const stream = `LEAST_${form}`;
  const subjects = listed(form, stream);
  if (/process|receiver/.test(form)) subjects.push(`dead.${stream}`, ...listed("deadLetter", stream));
  if (form === "send") subjects.push(`${stream}.>`);
  const isEvent = (subject: string) => subject.startsWith("$JS.EVENT");
  const permissions = {
    publish: subjects.filter((each) => !isEvent(each)),
    subscribe: ["_INBOX.>", ...subjects.filter(isEvent)],
  };
  return { user: form, password: "p", permissions };
});
const server = await startServer({
  config: `authorization { users: ${JSON.stringify([{ user: "operator", password: "p" }, ...users], null, 1)} }`,
});

for (const { user } of users) {
  everyForm("the documented permissions", {
    only: user,
    name: `LEAST_${user}`,
    client: { server, login: { user, pass: "p" } },
    operator: { server, login: { user: "operator", pass: "p" } },
  });
}
