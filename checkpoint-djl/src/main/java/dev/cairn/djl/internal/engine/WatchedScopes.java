package dev.cairn.djl.internal.engine;

import static dev.cairn.djl.internal.engine.DjlReflection.readField;
import static dev.cairn.djl.internal.engine.DjlReflection.writeField;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDScope;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Shows a watcher each array that a thread creates. DJL tells only the thread's innermost {@link
 * NDScope}, so this takes the place of its stack of scopes. It holds the real ones, and shows DJL
 * one more on top of them, which passes each array on.
 */
@SuppressWarnings("serial") // It never leaves its thread.
final class WatchedScopes extends ArrayDeque<NDScope> {
  private static final ThreadLocal<Deque<NDScope>> STACK =
      readField(null, NDScope.class, "SCOPE_STACK");

  private final Consumer<NDArray> watcher;
  private final NDScope top = new NDScope();

  private WatchedScopes(Consumer<NDArray> watcher) {
    this.watcher = watcher;
    // A new scope puts itself on the stack.
    top.close();
    writeField(top, NDScope.class, "resources", new Relay());
    addAll(STACK.get());
  }

  static void watchThread(Consumer<NDArray> watcher) {
    STACK.set(new WatchedScopes(watcher));
  }

  static void leaveThread() {
    STACK.set(new ArrayDeque<>(STACK.get()));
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
      watcher.accept(array);
      return peekLast() == null ? null : innermost().put(array, same);
    }

    @Override
    public @Nullable NDArray remove(Object array) {
      return peekLast() == null ? null : innermost().remove(array);
    }
  }
}
