package dev.cairn.djl;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalLong;
import java.util.TreeMap;
import java.util.regex.Pattern;

/**
 * Your own values and small files, which are saved with every checkpoint and replaced by a resume.
 * With several ranks, the chief's are saved and every rank gets them back. Use it from the training
 * thread.
 */
public final class UserState {
  private static final Pattern FILE_NAME = Pattern.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,99}");

  private JsonObject values = new JsonObject();
  private final Map<String, byte[]> files = new TreeMap<>();
  private long changes;

  UserState() {}

  /** Sets a whole number. */
  public void put(String key, long value) {
    put(key, new JsonPrimitive(value));
  }

  /** Sets a number, which comes back exactly, even if it is NaN or infinite. */
  public void put(String key, double value) {
    put(
        key,
        Double.isFinite(value)
            ? new JsonPrimitive(value)
            : new JsonPrimitive(Double.toString(value)));
  }

  /** Sets a text. */
  public void put(String key, String value) {
    put(key, new JsonPrimitive(value));
  }

  private void put(String key, JsonPrimitive value) {
    values.add(key, value);
    changes++;
  }

  /** Returns a whole number, or throws {@link NumberFormatException} if the value is not one. */
  public OptionalLong getLong(String key) {
    return getString(key).stream().mapToLong(Long::parseLong).findAny();
  }

  /** Returns a number, or throws {@link NumberFormatException} if the value is not one. */
  public OptionalDouble getDouble(String key) {
    return getString(key).stream().mapToDouble(Double::parseDouble).findAny();
  }

  /** Returns any value as text. */
  public Optional<String> getString(String key) {
    return Optional.ofNullable(values.get(key)).map(JsonElement::getAsString);
  }

  /**
   * Sets a file, which is kept on the heap and stored at the top of the checkpoint.
   *
   * @param name letters, digits, dots, underscores and hyphens
   */
  public void putFile(String name, byte[] content) {
    String folded = name.toLowerCase(Locale.ROOT);
    if (!FILE_NAME.matcher(name).matches()
        || folded.contains(Shards.EXTENSION)
        || folded.equals(TrainingRecord.FILE)) {
      throw new IllegalArgumentException(
          "The file name '"
              + name
              + "' is reserved, or is not made of letters, digits, '.', '_' and '-'");
    }
    if (!files.containsKey(name) && files.keySet().stream().anyMatch(name::equalsIgnoreCase)) {
      throw new IllegalArgumentException(
          "The file name '" + name + "' differs only in case from one of " + files.keySet());
    }
    files.put(name, content.clone());
    changes++;
  }

  /** Returns a copy of a file's content. */
  public Optional<byte[]> getFile(String name) {
    return Optional.ofNullable(files.get(name)).map(byte[]::clone);
  }

  /** Removes the value or the file of this name. */
  public void remove(String name) {
    values.remove(name);
    files.remove(name);
    changes++;
  }

  long changes() {
    return changes;
  }

  JsonObject values() {
    return values;
  }

  Map<String, byte[]> files() {
    return files;
  }

  void replace(JsonObject newValues, Map<String, byte[]> newFiles) {
    values = newValues;
    files.clear();
    files.putAll(newFiles);
  }
}
