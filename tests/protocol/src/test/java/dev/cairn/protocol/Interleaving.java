package dev.cairn.protocol;

import dev.cairn.spi.Backend;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.FaultyBackend.Fault;
import dev.cairn.testkit.FaultyBackend.Kind;
import dev.cairn.testkit.FaultyBackend.Operation;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/**
 * Runs several processes as threads, one at a time, and switches between them at backend operations
 * as a seed dictates. It also kills them, fails their requests, and times out their waits.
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

  private static final class Turn {
    final Semaphore go = new Semaphore(0);
    BooleanSupplier ready = () -> true;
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
  private final double killRate;
  private final List<Turn> turns = new ArrayList<>();
  private final CompletableFuture<Void> end = new CompletableFuture<>();
  private Turn current;
  private boolean undisturbed;
  private long changes;

  Interleaving(Random random, double killRate) {
    this.random = random;
    this.killRate = killRate;
    this.switchRate = List.of(0.02, 0.1, 0.3).get(random.nextInt(3));
    this.faultRate = List.of(0.0, 0.005, 0.02).get(random.nextInt(3));
  }

  /** One process's view of a backend. */
  final class Client {
    final FaultyBackend view;

    /** Sees each operation just before it runs. */
    Consumer<Operation> watcher = operation -> {};

    /** Hears that a wait is about to time out, because nobody else can do anything. */
    Runnable onTimeOut = () -> {};

    /** Hears that the process is dead. */
    Runnable onKill = () -> {};

    /** How many of its requests have been failed at random. */
    int failures;

    /** Whether it may wait for other processes, by listing again and again. */
    boolean polls;

    private final Map<String, Integer> listings = new HashMap<>();
    private long seen;
    private boolean dead;

    Client(Backend backend) {
      view =
          FaultyBackend.over(backend)
              .serial()
              .always(this::fails, random.nextBoolean() ? Fault.FAIL : Fault.LOSE_REPLY);
    }

    private boolean fails(Operation operation) {
      boolean reads = operation.kind() == Kind.READ || operation.kind() == Kind.LIST;
      if (!dead && !undisturbed) {
        // The moment before a manifest or a pin lands or goes is where most of the danger is.
        boolean critical =
            !reads
                && (operation.key().endsWith("manifest.json")
                    || operation.key().contains("/notes/"));
        if (polls && isPolling(operation)) {
          awaitChange();
        } else if (random.nextDouble() < (critical ? 0.5 : switchRate)) {
          letOthersRun();
        }
        dead |= random.nextDouble() < killRate;
      }
      if (dead) {
        onKill.run();
        throw new Killed();
      }
      watcher.accept(operation);
      changes += reads ? 0 : 1;
      boolean fails = !undisturbed && random.nextDouble() < faultRate;
      failures += fails ? 1 : 0;
      return fails;
    }

    private boolean isPolling(Operation operation) {
      if (seen != changes) {
        seen = changes;
        listings.clear();
      }
      return operation.kind() == Kind.LIST && listings.merge(operation.key(), 1, Integer::sum) > 3;
    }

    /** No clock takes part, so a seed always gives the same run. An interrupt ends the wait. */
    private void awaitChange() {
      if (!await(() -> changes != seen) && !Thread.currentThread().isInterrupted()) {
        onTimeOut.run();
        Thread.currentThread().interrupt();
      }
    }

    boolean isDead() {
      return dead;
    }

    void kill() {
      dead = true;
    }
  }

  void letOthersRun() {
    await(() -> true);
  }

  /** Lets the others run until a condition holds, or returns false if nobody can run. */
  boolean await(BooleanSupplier condition) {
    Turn mine = current;
    mine.ready = condition;
    pass();
    mine.go.acquireUninterruptibly();
    return condition.getAsBoolean();
  }

  /** Does something with everybody else standing still, and with no fault. */
  void undisturbed(FaultyBackend.Hook work) throws IOException {
    undisturbed = true;
    try {
      work.run();
    } finally {
      undisturbed = false;
    }
  }

  private void pass() {
    if (turns.isEmpty()) {
      end.complete(null);
    } else {
      List<Turn> ready = turns.stream().filter(turn -> turn.ready.getAsBoolean()).toList();
      List<Turn> choice = ready.isEmpty() ? turns : ready;
      current = choice.get(random.nextInt(choice.size()));
      current.go.release();
    }
  }

  void run(List<Actor> actors) throws Exception {
    for (Actor actor : actors) {
      Turn turn = new Turn();
      turns.add(turn);
      THREADS.execute(
          () -> {
            turn.go.acquireUninterruptibly();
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
    end.get(5, TimeUnit.MINUTES);
  }
}
