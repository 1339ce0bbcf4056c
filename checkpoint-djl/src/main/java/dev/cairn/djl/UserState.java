package dev.cairn.djl;

import com.google.gson.JsonPrimitive;
import dev.cairn.djl.internal.state.UserData;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalLong;

/**
 * Your own values and small files, which are saved with every checkpoint and replaced by a resume.
 * With several ranks, the chief's are saved and every rank gets them back. Use it from the training
 * thread.
 *
 * <pre>{@code
 * UserState state = checkpoints.userState();
 * state.put("tokens", state.getLong("tokens").orElse(0) + tokensInBatch);
 * }</pre>
 */
public final class UserState {
  private final UserData data;

  UserState(UserData data) {
    this.data = data;
  }

  /** Sets a whole number. */
  public void put(String key, long value) {
    data.put(key, new JsonPrimitive(value));
  }

  /** Sets a number, which comes back exactly, even if it is NaN or infinite. */
  public void put(String key, double value) {
    data.put(key, UserData.number(value));
  }

  /** Sets a text. */
  public void put(String key, String value) {
    data.put(key, new JsonPrimitive(value));
  }

  /**
   * Returns a whole number, or empty if the key has no value.
   *
   * @throws NumberFormatException if the value is not a whole number
   */
  public OptionalLong getLong(String key) {
    return getString(key).stream().mapToLong(Long::parseLong).findAny();
  }

  /**
   * Returns a number, or empty if the key has no value.
   *
   * @throws NumberFormatException if the value is not a number
   */
  public OptionalDouble getDouble(String key) {
    return getString(key).stream().mapToDouble(Double::parseDouble).findAny();
  }

  /** Returns any value as text, or empty if the key has no value. */
  public Optional<String> getString(String key) {
    return data.get(key);
  }

  /**
   * Sets a file, which is kept on the heap and stored at the top of the checkpoint.
   *
   * @param name 1 to 100 letters, digits, dots, underscores and hyphens, the first a letter or a
   *     digit
   * @throws IllegalArgumentException if the name has another form, is {@code training.json},
   *     contains {@code .safetensors}, or differs only in case from another file's
   */
  public void putFile(String name, byte[] content) {
    data.putFile(name, content);
  }

  /** Returns a copy of a file's content, or empty if there is no such file. */
  public Optional<byte[]> getFile(String name) {
    return data.getFile(name);
  }

  /** Removes the value or the file of this name, if there is one. */
  public void remove(String name) {
    data.remove(name);
  }
}
