package dev.cairn.internal.read;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.store.Aliases;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Lease;
import dev.cairn.internal.store.Leases;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.List;

/**
 * Keeps retention from a checkpoint while it is read. As with a pin, the reader writes its lease
 * and then looks for a deleter, and a deleter announces itself and then looks for a lease.
 */
public final class Hold implements AutoCloseable {

  private final OpenCheckpoint checkpoint;
  private final Lease lease;
  private boolean contested;

  private Hold(OpenCheckpoint checkpoint, Lease lease) {
    this.checkpoint = checkpoint;
    this.lease = lease;
    checkpoint.holds.incrementAndGet();
  }

  /**
   * Holds a checkpoint, if this process may write.
   *
   * @throws CheckpointNotFoundException if it is gone already
   */
  public static Hold on(OpenCheckpoint checkpoint) throws IOException {

    OpenStore store = checkpoint.store();
    String id = checkpoint.id();
    Lease lease = Leases.ofReaders(store).take(id);
    Hold hold = new Hold(checkpoint, lease);
    try {
      hold.contested =
          lease.isPlaced()
              ? !new Annotator(store).seesNoRemover(id)
              : checkpoint.notes().deleting();
      if (lease.isPlaced() && isGone(store, id)) {
        throw new Catalog(store).notFound(id);
      }
      return hold;
    } catch (Throwable e) {
      try (hold) {
        throw e;
      }
    }
  }

  /**
   * A deleter may have come and gone, and a paused writer's manifest may have landed after a sweep.
   */
  private static boolean isGone(OpenStore store, String id) throws IOException {
    return !store
            .backend()
            .children(Layout.directory(id))
            .containsAll(List.of(Layout.MANIFEST, Layout.FILES))
        && !new Catalog(store).isCommitted(id);
  }

  /** Reads a checkpoint under a hold: the caller's, or else a new one. */
  public static <T> T during(OpenCheckpoint checkpoint, Io.Call<T> reading) throws IOException {
    try (Hold unused = checkpoint.holds.get() > 0 ? null : on(checkpoint)) {
      return reading.call();
    }
  }

  /** Reads what an id or an alias stands for. */
  public static <T> T read(OpenStore store, String typed, Io.Mapping<OpenCheckpoint, T> loader)
      throws IOException {
    Aliases aliases = new Aliases(store);
    return aliases.follow(
        typed,
        id -> {
          OpenCheckpoint checkpoint = new OpenCheckpoint(store, id);
          try (Hold hold = on(checkpoint)) {
            if (hold.contested && !aliases.resolve(typed).equals(id)) {
              throw new Catalog(store).notFound(id);
            }
            return loader.apply(checkpoint);
          }
        });
  }

  public OpenCheckpoint checkpoint() {
    return checkpoint;
  }

  /** Returns whether a deleter was there first. It may have died, and left the checkpoint whole. */
  public boolean isContested() {
    return contested;
  }

  @Override
  public void close() {
    checkpoint.holds.decrementAndGet();
    lease.close();
  }
}
