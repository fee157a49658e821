import { CommandFloat, CommandWord, type Op, Size } from "./layout";

/** A command for the I/O thread. layout.ts says what the fields mean. */
export interface Command {
  op: Op;
  id: number;
  duration: number;
  sequence: number;
  limit: number;
  lease: number;
  call: number;
  consumer: number;
  subject: string;
  reply: string;
  headers: string;
  body: string | Uint8Array;
}

/** Every command has every field, so that the code that writes them sees one shape. */
export function command(op: Op, subject = "", id = 0, duration = 0): Command {
  return {
    op,
    id,
    duration,
    sequence: 0,
    limit: 0,
    lease: 0,
    call: 0,
    consumer: 0,
    subject,
    reply: "",
    headers: "",
    body: "",
  };
}

export function aligned(size: number): number {
  return (size + 7) & ~7;
}

/** At least the size of a command without its body: a UTF-16 unit takes three bytes at most. */
export function headBound({ subject, reply, headers }: Command): number {
  return Size.Command + 2 + 3 * (subject.length + reply.length + headers.length);
}

/** Memory into which commands are encoded. */
export class CommandBuffer {
  readonly bytes: Buffer;
  readonly words: Int32Array;
  readonly floats: Float64Array;

  constructor(memory: ArrayBufferLike, offset = 0) {
    this.bytes = Buffer.from(memory, offset);
    this.words = new Int32Array(memory, offset);
    this.floats = new Float64Array(memory, offset);
  }

  /** Writes all of a command but its body, and returns where that goes. */
  putHead(at: number, source: Command, bodyLength: number): number {
    const { words, floats, bytes } = this;
    const word = at >> 2;
    let end = at + Size.Command;
    end += words[word + CommandWord.SubjectLength] = this.putText(end, source.subject);
    bytes[end++] = 0;
    end += words[word + CommandWord.ReplyLength] = this.putText(end, source.reply);
    bytes[end++] = 0;
    end += words[word + CommandWord.HeaderLength] = this.putText(end, source.headers);
    words[word + CommandWord.BodyLength] = bodyLength;
    words[word + CommandWord.Size] = aligned(end + bodyLength - at);
    words[word + CommandWord.Op] = source.op;
    words[word + CommandWord.Lease] = source.lease;
    words[word + CommandWord.Limit] = source.limit;
    words[word + CommandWord.Call] = source.call;
    words[word + CommandWord.Consumer] = source.consumer;
    floats[(at >> 3) + CommandFloat.Id] = source.id;
    floats[(at >> 3) + CommandFloat.Duration] = source.duration;
    floats[(at >> 3) + CommandFloat.Sequence] = source.sequence;
    return end;
  }

  /** Writes UTF-8, and returns its length. For short ASCII a loop is cheaper than a call into C++. */
  putText(at: number, text: string): number {
    const { bytes } = this;
    const { length } = text;
    if (length > 48) return bytes.write(text, at);
    for (let index = 0; index < length; index++) {
      const code = text.charCodeAt(index);
      if (code > 0x7f) return bytes.write(text, at);
      bytes[at + index] = code;
    }
    return length;
  }
}

/** Reads a command that the addon gave back. It holds no reference to `encoded`. */
export function decodeCommand(encoded: Uint8Array): Command {
  const { bytes, words, floats } = new CommandBuffer(new Uint8Array(encoded).buffer);
  let at: number = Size.Command;
  const text = (length: CommandWord, terminator: number): string => {
    const start = at;
    at += words[length] + terminator;
    return bytes.toString(undefined, start, at - terminator);
  };
  return {
    op: words[CommandWord.Op],
    id: floats[CommandFloat.Id],
    duration: floats[CommandFloat.Duration],
    sequence: floats[CommandFloat.Sequence],
    limit: words[CommandWord.Limit],
    lease: words[CommandWord.Lease],
    call: words[CommandWord.Call],
    consumer: words[CommandWord.Consumer],
    subject: text(CommandWord.SubjectLength, 1),
    reply: text(CommandWord.ReplyLength, 1),
    headers: text(CommandWord.HeaderLength, 0),
    body: text(CommandWord.BodyLength, 0),
  };
}
