package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

/**
 * Runs several processes as threads, one at a time, and switches between them at backend operations
 * as a seed dictates. It also kills them, and fails their requests.
 */
final class Interleaving {
  /** A kill. It is an error so that no handler of the library's can do any work after it. */
  static final class Killed extends Error {
    private static final long serialVersionUID = 1L;

    Killed() {
      super(null, null, false, false);
    }
  }

  interface Actor {
    void act() throws Exception;
  }

  private static final ExecutorService THREADS =
      Executors.newCachedThreadPool(
          work -> {
            Thread thread = new Thread(work);
            thread.setDaemon(true);
            return thread;
          });

  private final Random random;
  private final double switchRate;
  private final double faultRate;
  private final List<Semaphore> turns = new ArrayList<>();
  private final CompletableFuture<Void> end = new CompletableFuture<>();
  private Semaphore current;

  Interleaving(Random random) {
    this.random = random;
    this.switchRate = List.of(0.02, 0.1, 0.3).get(random.nextInt(3));
    this.faultRate = List.of(0.0, 0.005, 0.02).get(random.nextInt(3));
  }

  /**
   * Returns one process's view of a backend. The watcher sees each operation just before it runs.
   */
  FaultyBackend process(Backend backend, Consumer<FaultyBackend.Operation> watcher) {
    AtomicBoolean dead = new AtomicBoolean();
    return FaultyBackend.over(backend)
        .serial()
        .always(
            operation -> {
              // The moment before a manifest lands or goes is where most of the danger is.
              boolean critical =
                  operation.key().endsWith("manifest.json")
                      && operation.kind() != FaultyBackend.Kind.READ;
              if (!dead.get() && random.nextDouble() < (critical ? 0.5 : switchRate)) {
                Semaphore mine = current;
                pass();
                mine.acquireUninterruptibly();
              }
              if (dead.get() || random.nextDouble() < 0.01) {
                dead.set(true);
                throw new Killed();
              }
              watcher.accept(operation);
              return random.nextDouble() < faultRate;
            },
            random.nextBoolean() ? FaultyBackend.Fault.FAIL : FaultyBackend.Fault.LOSE_REPLY);
  }

  private void pass() {
    if (turns.isEmpty()) {
      end.complete(null);
    } else {
      current = turns.get(random.nextInt(turns.size()));
      current.release();
    }
  }

  void run(List<Actor> actors) throws Exception {
    for (Actor actor : actors) {
      Semaphore turn = new Semaphore(0);
      turns.add(turn);
      THREADS.execute(
          () -> {
            turn.acquireUninterruptibly();
            try {
              actor.act();
            } catch (Throwable e) {
              end.completeExceptionally(e);
            }
            turns.remove(turn);
            pass();
          });
    }
    pass();
    end.get(1, TimeUnit.MINUTES);
  }
}
