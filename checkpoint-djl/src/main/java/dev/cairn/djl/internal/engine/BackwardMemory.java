package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.isPyTorch;
import static dev.cairn.djl.internal.engine.DjlReflection.pyTorchClass;
import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * Keeps the garbage collector from freeing memory that a backward pass has yet to read.
 *
 * <p>On the CPU, an array that DJL's PyTorch engine makes from Java values lives in a direct
 * buffer. DJL drops the buffer when the array is closed, although PyTorch may have saved the array
 * for the backward pass. {@code x.mul(0.5)} does just that with its number, so a collection in the
 * middle of a step would give it a wrong gradient, and no error.
 *
 * <p>DJL tells only the thread's innermost {@link NDScope} of a new array. So the thread is given a
 * stack of scopes that takes note of each array first, and then passes it on.
 */
public final class BackwardMemory {
  private static final ThreadLocal<Deque<NDScope>> SCOPES =
      readField(null, NDScope.class, "SCOPE_STACK");

  private final Class<?> arrayClass;
  private final AtomicBoolean collecting;
  private final List<ByteBuffer> kept = new ArrayList<>();

  private BackwardMemory(Engine engine) {
    arrayClass = pyTorchClass(engine, "engine.PtNDArray");
    collecting =
        readField(null, pyTorchClass(engine, "engine.PtGradientCollector"), "isCollecting");
  }

  /** From now on, keeps what this thread creates for as long as a gradient collector is open. */
  public static void watchThread(Engine engine) {
    if (!(SCOPES.get() instanceof WatchedScopes) && isPyTorch(engine)) {
      SCOPES.set(new WatchedScopes(SCOPES.get(), new BackwardMemory(engine)));
    }
  }

  /** Lets go of a finished step's memory, because one collector may be open for a whole epoch. */
  public static void endStep() {
    if (SCOPES.get() instanceof WatchedScopes watched) {
      watched.memory.kept.clear();
    }
  }

  public static void leaveThread() {
    if (SCOPES.get() instanceof WatchedScopes watched) {
      SCOPES.set(new ArrayDeque<>(watched));
    }
  }

  private void note(NDArray created) {
    if (!collecting.get()) {
      kept.clear();
    } else if (arrayClass.isInstance(created)) {
      ByteBuffer buffer = readField(created, arrayClass, "dataRef");
      if (buffer != null) {
        kept.add(buffer);
      }
    }
  }

  /** Holds the thread's real scopes, and shows DJL one more on top of them. */
  @SuppressWarnings("serial") // It never leaves its thread.
  private static final class WatchedScopes extends ArrayDeque<NDScope> {
    private final BackwardMemory memory;
    private final NDScope top = new NDScope();

    WatchedScopes(Deque<NDScope> open, BackwardMemory memory) {
      // A new scope puts itself on the stack.
      top.close();
      writeField(top, NDScope.class, "resources", new Relay());
      this.memory = memory;
      addAll(open);
    }

    @Override
    public boolean isEmpty() {
      return false;
    }

    @Override
    public NDScope getLast() {
      return top;
    }

    private Map<NDArray, NDArray> innermost() {
      return readField(super.getLast(), NDScope.class, "resources");
    }

    private final class Relay extends IdentityHashMap<NDArray, NDArray> {
      @Override
      public @Nullable NDArray put(NDArray array, NDArray same) {
        memory.note(array);
        return peekLast() == null ? null : innermost().put(array, same);
      }

      @Override
      public @Nullable NDArray remove(Object array) {
        return peekLast() == null ? null : innermost().remove(array);
      }
    }
  }
}
