package dev.cairn.protocol;

import dev.cairn.Collective;
import dev.cairn.Preemption;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * Processes that start and die together, with all their threads running freely. A seed chooses the
 * pauses and the kill, but timing takes part too, so it does not always repeat exactly.
 */
final class Launch {
  /** Ends the waits of processes that are dead. */
  final Preemption death = Preemption.on(Set.of()).grace(Duration.ofNanos(1));

  private final int size;
  private final Random random;
  private final Map<Integer, Map<Integer, byte[]>> rounds = new HashMap<>();
  private int requestsLeft;
  private boolean dead;

  Launch(int size, int requests, long seed) {
    this.size = size;
    this.requestsLeft = requests;
    this.random = new Random(seed);
  }

  synchronized void kill() {
    dead = true;
    death.request("killed");
    notifyAll();
  }

  synchronized boolean isDead() {
    return dead;
  }

  Collective collective(int rank) {
    AtomicInteger calls = new AtomicInteger();
    return value -> gather(calls.incrementAndGet(), rank, value);
  }

  private synchronized List<byte[]> gather(int call, int rank, byte[] value) throws IOException {
    Map<Integer, byte[]> round = rounds.computeIfAbsent(call, any -> new TreeMap<>());
    round.put(rank, value);
    notifyAll();
    try {
      while (round.size() < size && !dead) {
        wait();
      }
    } catch (InterruptedException e) {
      throw new InterruptedIOException();
    }
    if (dead) {
      throw new Interleaving.Killed();
    }
    return List.copyOf(round.values());
  }

  /** Returns a view in which no request lands after the kill. */
  Backend view(Backend backend) {
    return view(Backend.class, backend);
  }

  private <T> T view(Class<T> type, T target) {
    InvocationHandler handler =
        (proxy, method, arguments) -> {
          if (arguments != null && random.nextInt(40) == 0) {
            LockSupport.parkNanos(random.nextInt(2_000_000));
          }
          synchronized (this) {
            if (arguments != null && (dead || --requestsLeft < 0)) {
              kill();
              throw new Interleaving.Killed();
            }
            try {
              Object result = method.invoke(target, arguments);
              return result instanceof BlobWriter writer ? view(BlobWriter.class, writer) : result;
            } catch (InvocationTargetException e) {
              throw e.getCause();
            }
          }
        };
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
  }
}
