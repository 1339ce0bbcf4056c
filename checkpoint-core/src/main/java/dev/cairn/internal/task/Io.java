package dev.cairn.internal.task;

import java.io.IOException;

/** The JDK's functional interfaces, with leave to throw {@link IOException}. */
public final class Io {
  /** Work without a result. */
  public interface Action {
    void run() throws IOException;
  }

  /** Work with a result. */
  public interface Call<T> {
    T call() throws IOException;
  }

  /** Work on one item. */
  public interface Task<T> {
    void run(T item) throws IOException;
  }

  /** Work on one item that has a result. */
  public interface Mapping<T, R> {
    R apply(T item) throws IOException;
  }

  private Io() {}
}
