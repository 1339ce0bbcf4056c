package dev.cairn.djl.internal.engine;

import ai.djl.engine.Engine;
import java.lang.reflect.Field;
import java.lang.reflect.InaccessibleObjectException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Objects;

/** Reaches the state that DJL keeps private. All reflection in the adapter goes through here. */
public final class DjlReflection {
  private static final String PYTORCH_JNI = "ai.djl.pytorch.jni.JniUtils";

  private DjlReflection() {}

  // The caller names the field, and so knows its type.
  @SuppressWarnings({"unchecked", "TypeParameterUnusedInFormals"})
  public static <T> T readField(Object target, Class<?> declarer, String name) {
    try {
      return (T) field(declarer, name).get(target);
    } catch (ReflectiveOperationException | InaccessibleObjectException e) {
      throw unsupported(declarer.getSimpleName() + "." + name, e);
    }
  }

  public static void writeField(Object target, Class<?> declarer, String name, Object value) {
    try {
      field(declarer, name).set(target, value);
    } catch (ReflectiveOperationException | InaccessibleObjectException e) {
      throw unsupported(declarer.getSimpleName() + "." + name, e);
    }
  }

  private static Field field(Class<?> declarer, String name) throws NoSuchFieldException {
    Field field = declarer.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  public static boolean isPyTorch(Engine engine) {
    return engine.getEngineName().equals("PyTorch");
  }

  /** Calls into the PyTorch engine, on which the adapter has no compile-time dependency. */
  public static Object callPyTorch(Engine engine, String method, Object... arguments) {
    try {
      Class<?> jni = Class.forName(PYTORCH_JNI, true, engine.getClass().getClassLoader());
      for (Method candidate : jni.getMethods()) {
        if (candidate.getName().equals(method)
            && candidate.getParameterCount() == arguments.length) {
          return Objects.requireNonNullElse(candidate.invoke(null, arguments), Void.TYPE);
        }
      }
      throw new NoSuchMethodException(method);
    } catch (InvocationTargetException e) {
      throw new IllegalStateException(
          "PyTorch failed in " + method + ": " + e.getCause(), e.getCause());
    } catch (ReflectiveOperationException e) {
      throw unsupported("JniUtils." + method, e);
    }
  }

  private static IllegalStateException unsupported(String member, Exception cause) {
    String message =
        "Cairn needs %s, which it cannot reach in DJL %s. It is tested with DJL 0.36.0";
    return new IllegalStateException(message.formatted(member, Engine.getDjlVersion()), cause);
  }
}
