package dev.cairn.djl;

import ai.djl.engine.Engine;
import dev.cairn.djl.internal.engine.SharedGenerator;
import dev.cairn.djl.internal.engine.Turn;

/**
 * Gives one thread the sole use of DJL's engine, in a process that trains several jobs at once.
 *
 * <p>The engine has one random generator and one gradient collector. So each {@link
 * DjlCheckpointer} takes a turn for each of its steps. Take one yourself for any other code that
 * seeds, draws random numbers or collects gradients, such as that which builds a model:
 *
 * <pre>{@code
 * try (EngineTurn turn = EngineTurn.take()) {
 *   Engine.getInstance().setRandomSeed(42);
 *   trainer.initialize(new Shape(1, 64));
 * }
 * }</pre>
 */
public final class EngineTurn implements AutoCloseable {
  private final Turn turn = new Turn("an EngineTurn");

  private boolean closed;

  private EngineTurn() {}

  /**
   * Waits until the threads that asked earlier have had their turn. A thread that has the turn gets
   * it again at once. An interrupt does not end the wait, and the thread keeps its flag.
   */
  public static EngineTurn take() {
    EngineTurn taken = new EngineTurn();
    taken.turn.take();
    return taken;
  }

  /**
   * Lets the other jobs go on. A seed that was set in the turn is the default of this thread's next
   * checkpointer. A second call does nothing.
   */
  @Override
  public void close() {
    if (!closed) {
      closed = true;
      try {
        SharedGenerator.keepForThread(Engine.getInstance());
      } finally {
        turn.release();
      }
    }
  }
}
