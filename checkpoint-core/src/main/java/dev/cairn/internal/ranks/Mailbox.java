package dev.cairn.internal.ranks;

import com.fasterxml.jackson.core.JsonParser;
import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/** The messages between the ranks of one start, under {@code _writers/<run>/ranks/<start>/}. */
record Mailbox(OpenStore store, String run, long start) {
  private static final int MAX_BYTES = 64 << 20;

  static String parent(String run) {
    return Layout.claims(run) + Layout.RANKS;
  }

  private String directory() {
    return parent(run) + start + "/";
  }

  /** Callers list before they read, because NFS would remember that a file was not found. */
  Set<String> names() throws IOException {
    return Set.copyOf(store.backend().children(directory()));
  }

  void post(String name, List<byte[]> values) throws IOException {
    store.blobs().create(directory() + name, pack(values));
  }

  void remove(List<String> names) {
    store.tidy(
        directory(),
        () -> store.backend().delete(names.stream().map(name -> directory() + name).toList()));
  }

  void checkCurrent() throws IOException {
    new Claim(store, run, start, 0).check();
  }

  void removeEarlierStarts() throws IOException {
    for (String other : store.backend().children(parent(run))) {
      if (other.matches("[0-9]{1,18}/") && Long.parseLong(Names.withoutSlash(other)) < start) {
        store.blobs().deleteUnder(parent(run) + other);
      }
    }
  }

  private static byte[] pack(List<byte[]> values) {
    return Json.object(
        out -> {
          out.writeArrayFieldStart("values");
          for (byte[] value : values) {
            out.writeBinary(value);
          }
          out.writeEndArray();
        });
  }

  /** Returns a blob's values, or nothing while it is absent or, without links, half-written. */
  Optional<List<byte[]>> read(String name) throws IOException {
    Optional<byte[]> json = store.blobs().read(directory() + name, MAX_BYTES);
    List<byte[]> values = new ArrayList<>();
    try {
      json.ifPresent(
          bytes ->
              Json.parse(
                  bytes,
                  in -> {
                    Json.eachField(
                        in, field -> values.addAll(Json.list(in, JsonParser::getBinaryValue)));
                    return values;
                  }));
    } catch (IllegalArgumentException e) {
      return Optional.empty();
    }
    return values.isEmpty() ? Optional.empty() : Optional.of(values);
  }

  @Override
  public String toString() {
    return "run " + run + " in " + store.location();
  }
}
