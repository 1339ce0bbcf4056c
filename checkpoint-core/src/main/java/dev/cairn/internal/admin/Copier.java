package dev.cairn.internal.admin;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.commit.CheckpointWriter;
import dev.cairn.internal.commit.DraftFiles;
import dev.cairn.internal.commit.FileReuse;
import dev.cairn.internal.commit.PendingCommit;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Limits;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.ManifestJson;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.read.OpenCheckpoint;
import dev.cairn.internal.store.Annotator;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.Notes;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.PinState;
import dev.cairn.internal.task.Io;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.zip.CRC32C;

/**
 * Copies a checkpoint from any store into another. The manifest goes over byte for byte, and so
 * does all that lies beside it, because a later version may have written what this one cannot read.
 */
public final class Copier {
  private final OpenCheckpoint source;
  private final OpenStore from;
  private final OpenStore store;
  private final String id;
  private final String newId;

  public Copier(OpenCheckpoint source, OpenStore target, String newId) {
    this.newId = newId;
    this.source = source;
    this.from = source.store();
    this.store = target;
    this.id = source.id();
  }

  public StorageMetadata copy() throws IOException {
    if (holds(source.manifest())) {
      copyAdditions();
    } else {
      commit(PendingCommit.ofCopy(store, newId, source.manifest().nonce()), () -> {});
    }
    passOnNotes();
    return new Catalog(store).entry(newId).metadata();
  }

  /** Commits the copy under a reserved id, if a last check passes. It gets no pin yet. */
  public StorageMetadata commit(PendingCommit pending, Io.Action lastCheck) throws IOException {
    try (CheckpointWriter writer =
        new CheckpointWriter(store, pending, source.manifest().storedAs(newId).metadata(), false)) {
      FileReuse files = writer.files().reuse();
      files.keepApartFromAll();
      files.takeAll(
          source,
          source.manifest().directories(),
          pending.isInherited() ? files.salvage(source.manifest()) : source.files(name -> true));
      // Before the commit, so that the copy is never without a note that protects it.
      copyAdditions();
      byte[] json = readManifest();
      return writer.commit(
          copy -> {
            lastCheck.run();
            return copy;
          },
          copy -> json);
    }
  }

  /** Copies a checkpoint's files, verified, into a draft. */
  public static void copyFiles(OpenCheckpoint source, DraftFiles draft) throws IOException {
    draft.reuse().takeAll(source, source.manifest().directories(), source.files(name -> true));
  }

  /** Gives a committed copy the source's pin and late metrics. */
  public void passOnNotes() throws IOException {
    Annotator annotator = new Annotator(store);
    if (source.notes().pinned()) {
      Optional<byte[]> pin = from.blobs().readSmall(PinState.key(id));
      if (pin.isPresent() && PinState.of(pin.get()) == PinState.PINNED) {
        store.blobs().create(PinState.key(newId), pin.get());
      }
      annotator.pin(newId);
    }
    for (Map.Entry<String, Double> metric : source.notes().metrics().entrySet()) {
      annotator.addMetric(newId, metric.getKey(), metric.getValue());
    }
  }

  /** A deletion takes the manifest first, so reading it last shows that nothing else was missed. */
  private byte[] readManifest() throws IOException {
    byte[] json =
        from.blobs()
            .read(Layout.manifest(id), Limits.MANIFEST_BYTES)
            .orElseThrow(() -> new Catalog(from).notFound(id));
    try {
      if (ManifestJson.decode(json, source.toString()).nonce().equals(source.manifest().nonce())) {
        return json;
      }
    } catch (IllegalArgumentException e) {
      throw new CorruptCheckpointException(
          Layout.MANIFEST + " in " + source + " is damaged. " + e.getMessage());
    }
    throw new CheckpointNotFoundException(source + " was replaced while being read");
  }

  void copyAdditions() throws IOException {
    List<BlobInfo> additions =
        new ArrayList<>(from.blobs().withoutPlaceholders(Layout.directory(id)));
    additions.removeIf(blob -> !isAddition(blob.key().substring(Layout.directory(id).length())));
    Set<String> present =
        additions.isEmpty()
            ? Set.of()
            : Set.copyOf(store.blobs().keysUnder(Layout.directory(newId)));
    for (BlobInfo blob : additions) {
      String key = newId + blob.key().substring(id.length());
      if (!present.contains(key)) {
        copyBlob(blob, key);
      }
    }
  }

  /** Leaves out the files, the manifest, temporary files and what tells of the source's state. */
  private static boolean isAddition(String name) {
    boolean known =
        name.startsWith(Layout.NOTES)
            ? Notes.isState(name.substring(Layout.NOTES.length()))
            : name.startsWith(Layout.FILES)
                || name.startsWith(Layout.RANKS)
                || Set.of(Layout.FILES, Layout.NOTES, Layout.RANKS).contains(name + "/")
                || name.equals(Layout.MANIFEST)
                || name.equals(Layout.MARK);
    return !known && !name.isEmpty() && !name.endsWith("/") && !("/" + name).contains("/.");
  }

  private void copyBlob(BlobInfo blob, String key) throws IOException {
    try (InputStream in =
        Channels.newInputStream(from.backend().read(blob.key(), 0, blob.size() + 1))) {
      if (blob.size() <= Limits.SMALL_BLOB_BYTES) {
        store.blobs().create(key, in.readAllBytes());
        return;
      }
      try (BlobWriter out = store.backend().write(key, -1)) {
        CRC32C crc = new CRC32C();
        byte[] piece = new byte[PooledBuffer.SIZE];
        for (int count = in.read(piece); count >= 0; count = in.read(piece)) {
          crc.update(piece, 0, count);
          out.write(ByteBuffer.wrap(piece, 0, count));
        }
        out.finish((int) crc.getValue());
      }
      store.backend().sync(Layout.directory(newId));
    } catch (NoSuchFileException | FileSystemLoopException e) {
      // Removed since the listing, or a link, which is no part of any checkpoint.
    }
  }

  /** A copy that is here already counts only if it is whole: the source may be deleted next. */
  private boolean holds(Manifest manifest) throws IOException {
    try {
      OpenCheckpoint present = new OpenCheckpoint(store, newId);
      if (!present.manifest().nonce().equals(manifest.nonce())) {
        return false;
      }
      present.verify(name -> true);
      return true;
    } catch (CheckpointNotFoundException e) {
      return false;
    }
  }
}
