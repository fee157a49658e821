import { LinkedQueue } from "../../util/linked-queue";
import type { Task } from "./task";

/** The order in which tasks start: that of their arrival, but one of a key at a time. */
export class Schedule {
  /** The tasks that have their key, or need none. */
  readonly ready = new LinkedQueue<Task>();
  /** For each key that is held, the tasks behind its holder. */
  private readonly lanes = new Map<string, LinkedQueue<Task>>();

  get holdsKeys(): boolean {
    return this.lanes.size > 0;
  }

  add(task: Task): void {
    if (task.key !== undefined) {
      const lane = this.lanes.get(task.key);
      if (lane) return lane.push(task);
      this.lanes.set(task.key, new LinkedQueue());
      task.holdsKey = true;
    }
    this.ready.push(task);
  }

  /** Puts a task right behind the holder of its key. */
  addNext(task: Task): void {
    this.lanes.get(task.key!)?.unshift(task);
  }

  /** Passes on the key that a task holds, if it holds one. */
  releaseKey(task: Task): void {
    if (!task.holdsKey) return;
    task.holdsKey = false;
    const next = this.lanes.get(task.key!)?.shift();
    if (!next) return void this.lanes.delete(task.key!);
    next.holdsKey = true;
    this.ready.push(next);
  }
}
