import { type MsgHdrs, MsgHdrsImpl } from "@nats-io/nats-core";

/**
 * A copy with one header set, and ahead of the others. Some servers look only at the first place where a name
 * occurs, even inside another name or a value, and would miss it.
 */
export function withFirst(name: string, value: string, headers: MsgHdrs): MsgHdrs {
  const copy = new MsgHdrsImpl(headers.code, headers.description);
  copy.headers.set(name, [value]);
  for (const [other, values] of headers) if (other !== name) copy.headers.set(other, values);
  return copy;
}
