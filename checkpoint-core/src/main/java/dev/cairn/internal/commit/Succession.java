package dev.cairn.internal.commit;

import dev.cairn.internal.format.Json;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Names;
import dev.cairn.internal.io.Processes;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Deleter;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Tickets;
import dev.cairn.internal.store.UnfinishedMarker;
import dev.cairn.spi.PendingUpload;
import java.io.IOException;
import java.util.Map;
import java.util.Optional;

/**
 * Lets a writer have a chosen id that one which has died left unfinished. Heirs take numbered blobs
 * under the id, each only once its predecessor has ended, so two repeats cannot both go on.
 */
record Succession(OpenStore store, String id) {
  private Tickets heirs() {
    return new Tickets(store, Layout.ranks(id) + "heirs/");
  }

  /**
   * Frees the id if that is safe, or else leaves it alone.
   *
   * @param copyOf the nonce of the manifest that the caller will copy, or empty
   * @return a mark that the caller now holds, with the files of the same copy beside it
   */
  Optional<UnfinishedMarker> claim(String copyOf) throws IOException {
    UnfinishedMarker mark =
        UnfinishedMarker.read(store, id).filter(found -> found.belongsTo(store)).orElse(null);
    if (mark == null || new Catalog(store).isCommitted(id)) {
      return Optional.empty();
    }
    long last = heirs().highest();
    String holder =
        last == 0
            ? mark.process()
            : store
                .blobs()
                .readSmall(heirs().prefix() + last)
                .map(json -> Json.parseStrings(json).get("process"))
                .orElse("");
    Processes.State state = Processes.stateOf(holder);
    boolean sameCopy = !copyOf.isEmpty() && copyOf.equals(mark.copyOf());
    // Should the writer of the same copy be alive after all, what it still adds has the same bytes.
    boolean free = state == Processes.State.ENDED || (sameCopy && state == Processes.State.UNKNOWN);
    byte[] own = Json.strings(Map.of("process", Processes.current(), "nonce", Names.newNonce()));
    if (!free || !store.blobs().create(heirs().prefix() + (last + 1), own)) {
      return Optional.empty();
    } else if (!mark.isInPlace(store, id)) {
      // Another repeat has come and gone meanwhile.
      store.blobs().delete(heirs().prefix() + (last + 1));
      return Optional.empty();
    } else if (sameCopy && state == Processes.State.ENDED && !Notes.read(store, id).touched()) {
      for (PendingUpload upload : store.pendingUploads()) {
        if (upload.key().startsWith(Layout.files(id))) {
          upload.abort();
        }
      }
      return Optional.of(mark);
    }
    new Deleter(store).sweep(id);
    return Optional.empty();
  }
}
