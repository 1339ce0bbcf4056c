package dev.cairn.internal.store;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.io.Processes;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;

/**
 * The {@code unfinished} blob. It reserves an id, and is the only proof that a directory without a
 * manifest is Cairn's debris. The root's URI in it tells this store's debris from a copy, still in
 * progress, of another store.
 *
 * <p>On a mount without links a kill can tear a mark. Its fields are then empty.
 *
 * @param process under a chosen id, the writer, so that a repeat can tell that it has died
 * @param copyOf the nonce of the manifest that is being copied, if one is
 */
public record UnfinishedMarker(
    String nonce, String purpose, String root, String process, String copyOf) {
  private static final String WRITE = "write";
  private static final String WRITE_CHOSEN = "write-chosen";
  private static final String DELETE = "delete";

  public static UnfinishedMarker forWriting(OpenStore root, boolean chosen, String copyOf) {
    return new UnfinishedMarker(
        Names.newNonce(),
        chosen ? WRITE_CHOSEN : WRITE,
        root.location(),
        chosen ? Processes.current() : "",
        copyOf);
  }

  public static Optional<UnfinishedMarker> read(OpenStore root, String id) throws IOException {
    return root.blobs()
        .readSmall(Layout.mark(id))
        .map(Json::parseStrings)
        .map(
            fields ->
                new UnfinishedMarker(
                    fields.getOrDefault("nonce", ""),
                    fields.getOrDefault("purpose", ""),
                    fields.getOrDefault("root", ""),
                    fields.getOrDefault("process", ""),
                    fields.getOrDefault("copy_of", "")));
  }

  public boolean place(OpenStore in, String id) throws IOException {
    Map<String, String> fields =
        new HashMap<>(
            Map.of(
                "nonce", nonce, "purpose", purpose, "root", root, "process", process, "copy_of",
                copyOf));
    fields.values().removeIf(String::isEmpty);
    return in.blobs().create(Layout.mark(id), Json.strings(fields));
  }

  public boolean isInPlace(OpenStore in, String id) throws IOException {
    return read(in, id).filter(this::equals).isPresent();
  }

  public boolean isForNewId() {
    return purpose.equals(WRITE);
  }

  public boolean isDeleting() {
    // A delete by release 0.1.0 that was killed has left such a mark.
    return purpose.equals(DELETE);
  }

  public boolean belongsTo(OpenStore in) {
    return root.isEmpty() || root.equals(in.location());
  }
}
