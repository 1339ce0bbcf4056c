package dev.cairn.djl.internal.engine;

import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import java.lang.reflect.Field;
import java.lang.reflect.InaccessibleObjectException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** Reaches the state that DJL keeps private. All reflection in the adapter goes through here. */
public final class DjlReflection {
  private static final String PYTORCH_JNI = "ai.djl.pytorch.jni.";

  /** Listing a class's methods takes far longer than the call, which is made for every tensor. */
  private static final Map<String, Method> METHODS = new ConcurrentHashMap<>();

  private DjlReflection() {}

  // The caller names the field, and so knows its type.
  @SuppressWarnings({"unchecked", "TypeParameterUnusedInFormals"})
  public static <T> T readField(@Nullable Object target, Class<?> declarer, String name) {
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

  /**
   * Returns the direct buffer that an array lives in, if it has one. A view of the array does not
   * keep that from the garbage collector, and neither does PyTorch.
   */
  public static @Nullable ByteBuffer javaMemoryOf(NDArray array) {
    return array.getClass().getName().equals("ai.djl.pytorch.engine.PtNDArray")
        ? readField(array, array.getClass(), "dataRef")
        : null;
  }

  /** Calls into the PyTorch engine, on which the adapter has no compile-time dependency. */
  public static Object callPyTorch(Engine engine, String method, Object... arguments) {
    return call(engine, "JniUtils", null, method, arguments);
  }

  /** Calls a native method of the PyTorch engine, past the wrapper that DJL has for it. */
  static Object callNative(Engine engine, String method, Object... arguments) {
    try {
      Object library = field(jniClass(engine, "PyTorchLibrary"), "LIB").get(null);
      return call(engine, "PyTorchLibrary", library, method, arguments);
    } catch (ReflectiveOperationException | InaccessibleObjectException e) {
      throw unsupported("PyTorchLibrary.LIB", e);
    }
  }

  private static Object call(
      Engine engine, String type, @Nullable Object target, String method, Object[] arguments) {
    try {
      return Objects.requireNonNullElse(
          find(engine, type, method, arguments.length).invoke(target, arguments), Void.TYPE);
    } catch (InvocationTargetException e) {
      throw new IllegalStateException(
          "PyTorch failed in " + method + ": " + e.getCause(), e.getCause());
    } catch (ReflectiveOperationException | InaccessibleObjectException e) {
      throw unsupported(type + "." + method, e);
    }
  }

  private static Method find(Engine engine, String type, String name, int arity)
      throws ReflectiveOperationException {
    String key = type + "." + name + "/" + arity;
    Method known = METHODS.get(key);
    if (known != null) {
      return known;
    }
    for (Method method : jniClass(engine, type).getDeclaredMethods()) {
      if (method.getName().equals(name) && method.getParameterCount() == arity) {
        method.setAccessible(true);
        METHODS.put(key, method);
        return method;
      }
    }
    throw new NoSuchMethodException(name);
  }

  private static Class<?> jniClass(Engine engine, String type) throws ClassNotFoundException {
    return Class.forName(PYTORCH_JNI + type, true, engine.getClass().getClassLoader());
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
