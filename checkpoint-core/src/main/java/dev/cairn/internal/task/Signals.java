package dev.cairn.internal.task;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandleProxies;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Method;
import java.util.Objects;

/**
 * Installs signal handlers through {@code sun.misc.Signal}, which the JDK keeps for this purpose.
 * Reflection avoids a compiler warning that cannot be suppressed.
 */
public final class Signals {
  private Signals() {}

  /** Installs a handler, and returns what puts back the previous one. */
  public static Runnable handle(String name, Runnable action) {
    try {
      Class<?> signalType = Class.forName("sun.misc.Signal");
      Class<?> handlerType = Class.forName("sun.misc.SignalHandler");
      Method handle = signalType.getMethod("handle", signalType, handlerType);
      Object signal = signalType.getConstructor(String.class).newInstance(name);
      MethodHandle run =
          MethodHandles.publicLookup()
              .findVirtual(Runnable.class, "run", MethodType.methodType(void.class))
              .bindTo(action);
      Object handler =
          MethodHandleProxies.asInterfaceInstance(
              handlerType, MethodHandles.dropArguments(run, 0, signalType));
      Object previous = handle.invoke(null, signal, handler);
      return () -> {
        try {
          handle.invoke(null, signal, previous);
        } catch (ReflectiveOperationException e) {
          throw refusal(name, e);
        }
      };
    } catch (ReflectiveOperationException e) {
      throw refusal(name, e);
    }
  }

  private static IllegalStateException refusal(String name, ReflectiveOperationException e) {
    return new IllegalStateException(
        "This JVM cannot handle SIG" + name + ": " + Objects.requireNonNullElse(e.getCause(), e),
        e);
  }
}
