package dev.cairn.internal.ranks;

import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/**
 * The messages between the ranks of one start, under {@code _writers/<run>/ranks/<start>/}. The
 * chief's few messages lie there, and the other ranks poll them. Theirs lie below, in an inbox that
 * only the chief polls.
 */
record Mailbox(OpenStore store, String run, long start) {
  static final String INBOX = "in/";

  /** The most that the values of one message may have together. */
  static final int MAX_BYTES = 256 << 20;

  static String parent(String run) {
    return Layout.claims(run) + Layout.RANKS;
  }

  private String directory() {
    return parent(run) + start + "/";
  }

  /** Callers list before they read, because NFS would remember that a file was not found. */
  Set<String> names() throws IOException {
    return Set.copyOf(store.backend().names(directory()));
  }

  /** Keeps the inbox from ever being absent, which NFS would remember too. */
  void openInbox() throws IOException {
    post(INBOX + "open", List.of());
  }

  Set<String> inbox() throws IOException {
    return Set.copyOf(store.backend().names(directory() + INBOX));
  }

  void post(String name, List<byte[]> values) throws IOException {
    ByteBuffer packed =
        ByteBuffer.allocate(
            Integer.BYTES + values.stream().mapToInt(value -> Integer.BYTES + value.length).sum());
    packed.putInt(values.size());
    values.forEach(value -> packed.putInt(value.length).put(value));
    store.blobs().create(directory() + name, packed.array());
  }

  /** Returns a message's values, or nothing while it is absent or, without links, half-written. */
  Optional<List<byte[]>> read(String name) throws IOException {
    // The lengths come on top of the values.
    ByteBuffer packed =
        ByteBuffer.wrap(store.blobs().read(directory() + name, 2 * MAX_BYTES).orElse(new byte[0]));
    if (packed.remaining() < Integer.BYTES) {
      return Optional.empty();
    }
    List<byte[]> values = new ArrayList<>();
    for (int left = packed.getInt(); left > 0; left--) {
      int length = packed.remaining() < Integer.BYTES ? -1 : packed.getInt();
      if (length < 0 || length > packed.remaining()) {
        return Optional.empty();
      }
      byte[] value = new byte[length];
      packed.get(value);
      values.add(value);
    }
    return Optional.of(values);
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

  @Override
  public String toString() {
    return "run " + run + " in " + store.location();
  }
}
