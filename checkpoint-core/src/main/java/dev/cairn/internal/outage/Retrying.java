package dev.cairn.internal.outage;

import dev.cairn.internal.store.InterceptedBackend;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.util.function.Predicate;

/**
 * Repeats the small requests by which ranks talk. If one rank gave up at a single failure, the
 * others would wait for it until the time-out.
 *
 * @param goOn says, from the time since the first try, whether to go on after a few failures
 */
public record Retrying(Predicate<Duration> goOn) implements InterceptedBackend.Interceptor {
  public static final Retrying BRIEFLY = new Retrying(waited -> false);

  private static final int LEAST_TRIES = 4;

  @Override
  public <T> T call(String key, Io.Call<T> request) throws IOException {
    long start = System.nanoTime();
    for (int tries = 1; ; tries++) {
      try {
        return request.call();
      } catch (NoSuchFileException | FileSystemLoopException e) {
        throw e;
      } catch (IOException e) {
        if (tries >= LEAST_TRIES && !goOn.test(Duration.ofNanos(System.nanoTime() - start))) {
          throw e;
        }
      }
      Workers.pause(Math.min(1_000, 1L << Math.min(tries - 1, 10)));
    }
  }

  @Override
  public <T> T remove(String key, Io.Call<T> request) throws IOException {
    return BRIEFLY.call(key, request);
  }
}
