// A NestJS transport strategy: each @EventPattern gets a durable consumer and a worker.
import { Catch, type RpcExceptionFilter } from "@nestjs/common";
import {
  BaseRpcContext,
  type CustomTransportStrategy,
  type MessageHandler,
  Server,
} from "@nestjs/microservices";
import {
  AckPolicy,
  type HandlerContext,
  jetstreamManager,
  type JsMsg,
  type NatsConnection,
  type ProcessOptions,
  type Worker,
} from "nats-native";
import { lastValueFrom, type Observable, throwError } from "rxjs";

/** What `@Ctx()` gives a handler. */
export class JetStreamContext extends BaseRpcContext<[JsMsg, HandlerContext]> {
  get message(): JsMsg {
    return this.args[0];
  }

  /** `signal`, `attempt`, `retryLater` and `deadLetter`. */
  get worker(): HandlerContext {
    return this.args[1];
  }
}

/** Nest would replace a handler's error with "Internal server error", which makes a poor dead letter. */
@Catch()
export class KeepErrors implements RpcExceptionFilter {
  catch(error: unknown): Observable<never> {
    return throwError(() => error);
  }
}

export interface JetStreamOptions extends ProcessOptions {
  stream: string;
  /** Replicas of one service share its consumers. */
  service: string;
  /** Milliseconds that running handlers get at a shutdown. */
  stopTimeout: number;
}

export class JetStreamServer extends Server implements CustomTransportStrategy {
  private readonly workers: Worker[] = [];

  constructor(
    private readonly nc: NatsConnection,
    private readonly options: JetStreamOptions,
  ) {
    super();
  }

  listen(callback: (error?: unknown) => void): void {
    const handlers = [...this.messageHandlers].filter(([, handler]) => handler.isEventHandler);
    Promise.all(handlers.map(([subject, handler]) => this.consume(subject, handler))).then(
      () => callback(),
      callback,
    );
  }

  async close(): Promise<void> {
    await Promise.all(this.workers.map((worker) => worker.stop({ timeout: this.options.stopTimeout })));
    if (!this.nc.isClosed()) await this.nc.drain();
  }

  on(): never {
    throw new Error("use unwrap().status()");
  }

  unwrap<T>(): T {
    return this.nc as T;
  }

  /** The second argument of `@EventPattern` overrides the worker's options. */
  private async consume(subject: string, handler: MessageHandler): Promise<void> {
    const { stream, service, stopTimeout: _, ...defaults } = this.options;
    const jsm = await jetstreamManager(this.nc);
    const { name } = await jsm.consumers.add(stream, {
      durable_name: `${service}-${subject.replaceAll("*", "any").replaceAll(">", "all").replaceAll(".", "_")}`,
      filter_subject: subject,
      ack_policy: AckPolicy.Explicit,
    });
    const consumer = await jsm.jetstream().consumers.get(stream, name);
    const worker = await consumer.process(
      (message, context) => {
        // Nest reports a failure through an observable. Until that has ended, the message must not be acked.
        const outcome = this.transformToObservable(
          handler(message.json(), new JetStreamContext([message, context])),
        );
        return lastValueFrom(outcome, { defaultValue: undefined });
      },
      { ...defaults, ...handler.extras },
    );
    this.workers.push(worker);
    void worker.closed().then((error) => error && this.logger.error(error));
  }
}
