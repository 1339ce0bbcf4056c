package dev.cairn.djl.internal.state;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** The user's own values and small files, with a count that tells whether they have changed. */
public final class UserData {
  private static final Pattern FILE_NAME = Pattern.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,99}");

  JsonObject values = new JsonObject();
  final Map<String, byte[]> files = new TreeMap<>();
  long changes;

  public void put(String key, JsonPrimitive value) {
    values.add(key, value);
    changes++;
  }

  /** Returns a number as JSON, which has none for NaN or infinity, so that those become text. */
  public static JsonPrimitive number(double value) {
    return Double.isFinite(value)
        ? new JsonPrimitive(value)
        : new JsonPrimitive(Double.toString(value));
  }

  public Optional<String> get(String key) {
    return Optional.ofNullable(values.get(key)).map(JsonElement::getAsString);
  }

  public void putFile(String name, byte[] content) {
    String folded = name.toLowerCase(Locale.ROOT);
    if (!FILE_NAME.matcher(name).matches()
        || folded.contains(".safetensors")
        || folded.equals(TrainingRecord.FILE)) {
      throw new IllegalArgumentException(
          "The file name '%s' is reserved, or is not made of letters, digits, '.', '_' and '-'"
              .formatted(name));
    }
    if (!files.containsKey(name) && files.keySet().stream().anyMatch(name::equalsIgnoreCase)) {
      throw new IllegalArgumentException(
          "The file name '" + name + "' differs only in case from one of " + files.keySet());
    }
    files.put(name, content.clone());
    changes++;
  }

  public Optional<byte[]> getFile(String name) {
    return Optional.ofNullable(files.get(name)).map(byte[]::clone);
  }

  public void remove(String name) {
    values.remove(name);
    files.remove(name);
    changes++;
  }

  void replace(JsonObject newValues, Map<String, byte[]> newFiles) {
    values = newValues;
    files.clear();
    files.putAll(newFiles);
  }
}
