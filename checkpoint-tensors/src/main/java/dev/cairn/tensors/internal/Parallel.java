package dev.cairn.tensors.internal;

import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.Collection;
import java.util.List;

/** Runs tasks side by side on core's kind of pool, whose threads end when they are idle. */
public final class Parallel {
  static final int WIDTH = 8;

  private static final Workers POOL = new Workers(WIDTH);

  /** Work that reads or writes. */
  public interface Task {
    void run() throws IOException;
  }

  private Parallel() {}

  public static void both(Task one, Task other) throws IOException {
    forEach(List.of(one, other), Task::run);
  }

  /** Returns only when no task is running, because tasks write into the caller's memory. */
  public static <T> void forEach(Collection<T> items, Io.Task<T> task) throws IOException {
    POOL.forEach(items, task);
  }
}
