package dev.cairn.djl.internal.engine;

import ai.djl.engine.Engine;
import java.lang.reflect.Field;
import java.lang.reflect.InaccessibleObjectException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;

/** Reaches the state that DJL keeps private. All reflection in the adapter goes through here. */
public final class DjlReflection {
  private static final String PYTORCH_JNI = "ai.djl.pytorch.jni.JniUtils";

  /** Listing a class's methods takes far longer than the call, which is made for every tensor. */
  private static final Map<String, Method> METHODS = new ConcurrentHashMap<>();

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
      return Objects.requireNonNullElse(
          find(engine, method, arguments.length).invoke(null, arguments), Void.TYPE);
    } catch (InvocationTargetException e) {
      throw new IllegalStateException(
          "PyTorch failed in " + method + ": " + e.getCause(), e.getCause());
    } catch (ReflectiveOperationException e) {
      throw unsupported("JniUtils." + method, e);
    }
  }

  private static Method find(Engine engine, String name, int arity)
      throws ReflectiveOperationException {
    Method known = METHODS.get(name + "/" + arity);
    if (known != null) {
      return known;
    }
    for (Method method :
        Class.forName(PYTORCH_JNI, true, engine.getClass().getClassLoader()).getMethods()) {
      if (method.getName().equals(name) && method.getParameterCount() == arity) {
        METHODS.put(name + "/" + arity, method);
        return method;
      }
    }
    throw new NoSuchMethodException(name);
  }

  /**
   * Returns the values of an object's fields, inherited ones too, as far as their modules allow.
   */
  public static Map<String, Object> fieldsOf(Object target) {
    Map<String, Object> values = new TreeMap<>();
    for (Class<?> type = target.getClass(); type != null; type = type.getSuperclass()) {
      for (Field field : type.getDeclaredFields()) {
        if (!Modifier.isStatic(field.getModifiers())
            && !field.isSynthetic()
            && field.trySetAccessible()) {
          Class<?> declarer = type;
          values.computeIfAbsent(field.getName(), name -> readField(target, declarer, name));
        }
      }
    }
    return values;
  }

  private static IllegalStateException unsupported(String member, Exception cause) {
    String message =
        "Cairn needs %s, which it cannot reach in DJL %s. It works with DJL 0.36 to 0.40";
    return new IllegalStateException(message.formatted(member, Engine.getDjlVersion()), cause);
  }
}
