package dev.cairn;

import java.io.IOException;
import java.util.Map;
import java.util.Optional;

/**
 * The {@code unfinished} blob. It reserves an id, and is the only proof that a directory without a
 * manifest is Cairn's debris. The root's URI in it tells this store's debris from a copy, still in
 * progress, of another store.
 *
 * <p>On a mount without links a kill can tear a mark. Its fields are then empty.
 */
record Mark(String nonce, String purpose, String root) {
  private static final String WRITE = "write";
  private static final String DELETE = "delete";

  static Mark forWriting(Root root) {
    return new Mark(Root.newNonce(), WRITE, root.location());
  }

  static Mark forDeleting(Root root) {
    return new Mark(Root.newNonce(), DELETE, root.location());
  }

  static Optional<Mark> read(Root root, String id) throws IOException {
    return root.readSmall(Layout.mark(id))
        .map(Json::parseStrings)
        .map(
            fields ->
                new Mark(
                    fields.getOrDefault("nonce", ""),
                    fields.getOrDefault("purpose", ""),
                    fields.getOrDefault("root", "")));
  }

  boolean place(Root in, String id) throws IOException {
    return in.create(
        Layout.mark(id), Json.strings(Map.of("nonce", nonce, "purpose", purpose, "root", root)));
  }

  boolean isInPlace(Root in, String id) throws IOException {
    return read(in, id).filter(this::equals).isPresent();
  }

  boolean isDeleting() {
    return purpose.equals(DELETE);
  }

  boolean belongsTo(Root in) {
    return root.isEmpty() || root.equals(in.location());
  }
}
