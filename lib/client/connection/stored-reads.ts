import type { Msg } from "@nats-io/nats-core";
import type { NativeBridge } from "../../binding/native-bridge";
import { decodeStored, encodeQuery, type StoredQuery, type StoredRecord } from "../../binding/stored";
import type { PendingReply } from "./request";

/** Each read through cnats takes a thread. */
const MAX_STORED_READS = 4;

interface Host {
  readonly bridge: NativeBridge;
  readonly connected: boolean;
  isClosed(): boolean;
  expectReply(subject: string, timeout: number): PendingReply;
}

/** The reads of stored messages that one connection makes through cnats. */
export class StoredReads {
  private running = 0;

  constructor(private readonly host: Host) {}

  /** Returns nothing if cnats cannot make the read now. */
  start(query: StoredQuery): Promise<StoredRecord> | undefined {
    const { host } = this;
    if (this.running >= MAX_STORED_READS || !host.connected || host.isClosed()) return undefined;
    this.running++;
    // The pending reply gets no message: it gives the read the timeout, refusals and close of any request.
    const pending = host.expectReply(`${query.prefix}.STREAM.MSG.GET.${query.stream}`, query.timeout);
    let record: StoredRecord;
    host.bridge.call(encodeQuery(query), (batch, at) => {
      this.running--;
      record = decodeStored(batch, at);
      pending.onReply({} as Msg);
    });
    return pending.reply().then(() => record);
  }
}
