package dev.cairn.protocol;

import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;

/**
 * Brings a process with several threads into an {@link Interleaving}, by letting one of them make a
 * request at a time. Which comes first depends on timing, so a seed does not always repeat exactly.
 */
final class Relay {
  private final Random random;
  private final double releaseRate;
  private boolean holding;
  private boolean released;
  private boolean ended;

  Relay(Random random) {
    this.random = random;
    this.releaseRate = List.of(0.05, 0.3, 1.0).get(random.nextInt(3));
  }

  /**
   * Does something in this process's turn. A slow request may first be overtaken by many others.
   */
  synchronized <T> T call(boolean slow, Callable<T> work) throws IOException {
    try {
      while (slow && holding && !released && !ended) {
        wait();
      }
      if (ended) {
        throw new IOException("The process has ended");
      }
      released = !slow && (released || random.nextDouble() < releaseRate);
      if (released) {
        notifyAll();
      }
      return work.call();
    } catch (Exception e) {
      Throwable cause = e instanceof InvocationTargetException ? e.getCause() : e;
      if (cause instanceof Error error) {
        throw error;
      }
      throw cause instanceof IOException failure ? failure : new IOException(cause);
    }
  }

  synchronized void holdSlowRequests(boolean hold) {
    holding = hold;
    notifyAll();
  }

  synchronized void end() {
    ended = true;
    notifyAll();
  }

  <T> T view(Class<T> type, T target, boolean slow) {
    InvocationHandler handler =
        (proxy, method, arguments) -> {
          if (arguments == null || method.getName().equals("localPath")) {
            return method.invoke(target, arguments);
          }
          Object result = call(slow, () -> method.invoke(target, arguments));
          return result instanceof BlobWriter writer
              ? view(BlobWriter.class, writer, slow)
              : result;
        };
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
  }
}
